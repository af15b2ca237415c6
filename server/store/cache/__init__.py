"""The cache of winners and verdicts."""
