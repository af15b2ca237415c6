"""A stand-in for AWS's `nki` modules, which records a kernel's instructions for the simulator."""
