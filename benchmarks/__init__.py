"""Suites that measure Planray, beside its peers where they can do the same work."""
