"""The crash suite: one job, killed once in each run, judged by a ledger that does not deduplicate."""
