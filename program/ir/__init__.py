"""The graph IR, and the terms that say what one element of a tensor is."""
