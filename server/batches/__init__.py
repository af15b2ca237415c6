"""Many models and programs as one job, and the table of how they fared."""
