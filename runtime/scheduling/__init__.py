"""Which attempt runs where and when, and how messages get between actors."""
