"""The journal in PostgreSQL, which several servers can share."""
