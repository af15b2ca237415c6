"""The parts of the C printer, which `native/printer.py` puts together."""
