"""Stepping batches of runs: the scheduler, and the parts that it wires together."""
