"""Finds inputs on which two programs differ."""
