"""Instruction selection: covers a stage's terms with a chip's instructions."""
