"""Starts the actors, replaces those that die, and carries a runtime's requests to them."""
