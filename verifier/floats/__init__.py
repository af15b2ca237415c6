"""What a proof over the reals leaves out: rounding, overflow and NaN."""
