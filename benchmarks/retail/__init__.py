"""The retail conversations of tau2-bench, as a suite."""
