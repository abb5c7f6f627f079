"""The model's side of a `task` step."""
