"""Schedules stages and lowers them to kernel IR: an interface, and a folder for each back end."""
