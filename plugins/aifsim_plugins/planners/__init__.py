"""Ways to weigh actions."""
