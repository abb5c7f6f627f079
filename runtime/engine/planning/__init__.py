"""When a planner is asked, what it is told, and what becomes of its answer."""
