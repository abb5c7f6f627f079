"""The pure rules and, apart from them, the journal."""
