"""The older `neuronxcc.nki` API, in terms of the current one."""
