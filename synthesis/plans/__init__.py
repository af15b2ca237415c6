"""Whole models: cut into regions, and put together again as a plan. Loads no solver."""
