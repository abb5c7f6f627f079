"""Plans written in Python. A decorated function runs once, and what it records becomes the data of a plan file."""
