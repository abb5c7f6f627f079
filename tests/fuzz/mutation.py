"""Changes an input by whole words, which reaches further into a grammar than changing its bytes does."""

import re

TARGETS = ("plans", "expressions", "templates")
"""Modules here. Each has `SEEDS`, `WORDS`, `piece(random)` and `check(text)`, which raises if it finds a fault."""

WORK = 20_000
"""The limit on an expression's work while fuzzing. It is low, so that work which is not metered stands out."""


def mutate(target, text, random):
    start, end = random.choice([word.span() for word in re.finditer(r"\w+|\W|$", text)])
    new = random.choice([target.piece(random), target.piece(random), random.choice(target.WORDS)])
    return random.choice(
        [
            text[:start] + new + text[end:],
            text[:start] + new + text[end:],
            text[:start] + new + text[start:],
            text[:start] + text[end:],
            target.piece(random),
        ]
    )
