"""Schedules stages for a chip: it selects instructions, tiles and loops, and simulates them."""
