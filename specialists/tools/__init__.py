"""Tools written in Python: declaring, loading and calling them."""
