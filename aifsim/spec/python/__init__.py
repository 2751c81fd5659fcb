"""Tables given as arrays, DataFrames or functions, and their writing as a plain document."""
