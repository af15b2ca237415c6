"""The kernel IR, which every back end shares: its statements, their meaning and their rules."""
