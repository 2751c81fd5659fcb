"""Inference on recorded data: filtering, smoothing, the likeliest path and learning."""
