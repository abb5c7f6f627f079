"""Metrics, traces and logs, derived from events."""
