"""What can be told about a graph's values without running it."""
