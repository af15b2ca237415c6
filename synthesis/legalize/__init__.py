"""Says what a target cannot compute, and spells out how it computes the rest."""
