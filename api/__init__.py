"""Planray: a durable planner-executor runtime for AI agents."""
