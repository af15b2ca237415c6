"""The back end for NVIDIA GPUs, through Triton."""
