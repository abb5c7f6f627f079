"""Fuzzing of the three parsers: plan files, expressions and templates. See "Fuzzing" in docs/contributing.md."""
