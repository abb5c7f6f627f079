"""What each kind of step does next, and how a step ends."""
