"""The journal in a folder on one machine: a SQLite file, and OS locks that show who is alive."""
