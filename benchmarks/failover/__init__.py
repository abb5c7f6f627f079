"""Three servers on one PostgreSQL database, through faults, with a ledger that does not deduplicate."""
