"""Builds graphs from the operations that people write. Every front end uses these."""
