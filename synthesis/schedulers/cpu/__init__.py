"""Schedules stages as vector loops for this machine's processor, and measures them."""
