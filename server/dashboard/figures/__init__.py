"""Turns reports into what the templates draw."""
