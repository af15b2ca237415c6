"""Chips that a target file describes, such as Trainium: simulated, and programmed in NKI."""
