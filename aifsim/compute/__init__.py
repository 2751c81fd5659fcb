"""Arithmetic on a batch of lanes: circuits, table algebra and the replay of recorded calls."""
