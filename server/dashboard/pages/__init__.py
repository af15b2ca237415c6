"""The routes, a module for each section."""
