"""Templates: any text is filled in or gives an ExpressionError, and Python agrees on where each expression ends."""

import json
from contextlib import suppress

from fuzz import expressions, python
from planray.contracts.values import pack
from planray.runtime.language.expressions import ExpressionError, MappingLookup
from planray.runtime.language.templates import render

SEEDS = ["${n}", "a ${ item.name }, $${n} and $5 {n}", "${ {'a': '}'} }${rows}", '${"\\"}" + s}${f"{n}"}', "${now}!"]
WORDS = [*"${}'\"\\#\n é", "${", "$${", "'''", '"""', *expressions.ATOMS]


def piece(random):
    return random.choice(["${%s}", "%s"]) % expressions.piece(random)


def check(text):
    names = MappingLookup(expressions.DATA)
    assert render(text.replace("${", "$${"), names) == text, "escaped text is changed"
    try:
        value = render(text, names)
        [(key, [inner])] = render({text: [text]}, names).items()
    except ExpressionError:
        return
    assert pack(inner) == pack(value), "the value depends on where the template stands"
    assert type(key) is str, "a key is not text"
    with suppress(python.NoAnswer):
        parts = list(filled(text))
        expected = parts[0] if len(parts) == 1 else "".join(map(written, parts))
        assert pack(value) == pack(expected) or repr(value) == repr(expected), f"{value!r}, not {expected!r}"


def filled(text):
    """Each character of plain text and each expression's value. An expression ends at the first } where it parses."""
    at = 0
    while at < len(text):
        if text.startswith("$${", at):
            yield "${"
            at += 3
        elif text.startswith("${", at):
            end = next((end for end in range(at, len(text)) if text[end] == "}" and parses(text[at + 2 : end])), None)
            # Planray counts the braces in a comment, and Python does not.
            if end is None or "#" in text[at:end]:
                raise python.NoAnswer
            yield python.evaluate(text[at + 2 : end])
            at = end + 1
        else:
            yield text[at]
            at += 1


def parses(source):
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return bool(python.tree_of(source))
    return False


def written(value):
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, allow_nan=False)
        return text if text is value else text.encode().decode()
    except (TypeError, ValueError) as error:
        raise python.NoAnswer from error
