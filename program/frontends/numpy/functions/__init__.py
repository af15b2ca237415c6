"""What each of NumPy's functions, operators and methods builds."""
