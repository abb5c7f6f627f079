"""Thirty goals of one to three calls, for small models."""
