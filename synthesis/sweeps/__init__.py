"""Stages as vector loops for a processor, chosen by measurement."""
