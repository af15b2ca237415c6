"""The SQL store, the jobs and the HTTP API."""
