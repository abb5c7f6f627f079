"""Calls to language models: their cost, their providers and their recordings."""
