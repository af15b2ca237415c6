"""The Python API. Its public names are those that `tilewright` itself exports."""
