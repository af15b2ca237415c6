"""Has a service do the work."""
