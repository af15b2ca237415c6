"""The SQL store, the workers that take runs from it, the HTTP API and the dashboard."""
