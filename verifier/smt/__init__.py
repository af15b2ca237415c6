"""Talks to Z3."""
