"""This machine's processor: kernels are printed as C, compiled and measured."""
