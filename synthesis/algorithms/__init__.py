"""Other ways to compute a convolution, which compete with the way that it was written."""
