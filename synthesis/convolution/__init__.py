"""The algorithms by which a convolution can be computed."""
