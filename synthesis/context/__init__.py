"""What the phases of one search share: its budget, its statistics and its solver."""
