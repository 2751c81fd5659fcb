"""Numba loops over plain memory. Only `aifsim.compute` calls them."""
