"""Fitting parameters to recorded choices."""
