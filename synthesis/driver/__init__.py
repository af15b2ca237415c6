"""Compiles programs, models and batches for any caller: with a cache, and in child processes."""
