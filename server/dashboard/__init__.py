"""The pages that `tilewright serve` shows at `/`."""
