"""Ways to answer questions about a Bayes net."""
