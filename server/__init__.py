"""The SQL store, the job that every front end runs, its workers and the HTTP service."""
