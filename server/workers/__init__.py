"""Taking runs from the queue, and doing each in a child process."""
