"""Which attempt runs where and when, and how many executors each pool needs."""
