"""The HTTP API: its routes, guards and schemas, and the work behind them."""
