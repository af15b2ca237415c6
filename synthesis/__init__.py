"""The search: rewrites, fusion, instruction selection and tiling."""
