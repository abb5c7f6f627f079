"""Each actor in a process of its own, on a Ray cluster. Only this package imports Ray."""
