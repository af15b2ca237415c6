"""Times a chip's kernels: by an estimate, or instruction by instruction."""
