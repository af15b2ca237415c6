"""The ONNX reader. Most of its modules import `onnx`; start at `entry.read_model`."""
