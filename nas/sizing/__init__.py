"""How large a network may be: the limits, models of its latency and training time, and networks to start from."""
