"""The job for a whole model: a plan of proved kernels."""
