"""Planners: the interface for one written in Python, and the one that asks a model."""
