"""Results as a labelled `xarray.DataTree`: building, summarising and storing them."""
