"""Reads a batch's folder or manifest, and writes its results."""
