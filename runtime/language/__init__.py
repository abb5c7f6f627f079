"""The plan language: reading, checking, evaluating and comparing plans."""
