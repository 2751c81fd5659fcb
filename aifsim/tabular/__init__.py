"""Tables of data, as people save them."""
