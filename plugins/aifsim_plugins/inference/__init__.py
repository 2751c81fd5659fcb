"""Ways to keep a belief."""
