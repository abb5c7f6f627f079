"""FanOutQA: questions that fan out over many entities. Lookups come from the gold sub-answers."""
