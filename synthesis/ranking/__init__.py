"""Proves, profiles and ranks kernels, and chooses which to try."""
