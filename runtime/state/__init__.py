"""A run's state, as a fold over its events. Nothing here decides, and nothing here imports the engine."""
