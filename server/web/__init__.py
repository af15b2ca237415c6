"""The HTTP service. Only this package imports a web framework."""
