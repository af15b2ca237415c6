"""Z3 proofs of rewrites, instruction choices and kernels, and the floating-point gate."""
