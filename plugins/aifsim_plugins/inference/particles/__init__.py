"""A particle filter, whose particles are the lanes of its circuits."""
