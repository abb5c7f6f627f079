"""Results, plans and versions as text for a terminal."""
