"""Variables, their tables as decision trees, and the models made of them."""
