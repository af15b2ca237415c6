"""The search for a program's fastest proved kernel. `search.py` is its pipeline."""
