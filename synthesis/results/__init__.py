"""The winner of a search: its report and files, and how a stored one is used again."""
