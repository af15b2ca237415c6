"""What each command does, in a module that is imported only when it runs."""
