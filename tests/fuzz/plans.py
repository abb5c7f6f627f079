"""Plan files: any text is read and validated or is refused, and what is read is what JSON or PyYAML reads."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import yaml
from ruamel.yaml import YAML

from planray.contracts.errors import InvalidPlan
from planray.contracts.plan import Step
from planray.contracts.tools import ToolSpec
from planray.runtime.language.source import read
from planray.runtime.language.validator import validate

SEEDS = [
    "- {id: a, tool: t, args: {n: 1, s: x, l: [1.5, true, ~]}}\n- id: b\n  output: ${a.n + 1}\n",
    "inputs: {k: 0x1F}\nsteps:\n  - id: 1\n    for_each: [a, 'b', \"c\\n\"]\n    steps:\n      - {id: q, ask: why}\n",
    "%YAML 1.2\n---\n- &s {id: a, task: x, retry: {attempts: 2}, timeout: 5m}\n- <<: *s\n  id: b\n...\n",
    "- id: a\n  task: |\n    one\n    \ttwo\n  returns: {type: object, properties: {a: {$ref: '#'}}}\n",
    "- id: a\n  goal: >-\n    one\n\n    two\n  when: now.year > 1 # note\n  estimate: {time: 1s, cost: 0.10}\n",
    "? a\n: [http://a/b?c=1, {b: c}, d: e]\nf:\t!!str 5\n",
    '{"steps": [{"id": "a", "tool": "t", "args": {"n": 1e3}, "undo": {"tool": "t"}, "depends_on": []}]}',
    *(path.read_text() for path in sorted((Path(__file__).parents[2] / "examples").glob("*/plan.yaml"))),
]
WORDS = [
    *"-?:,[]{}#&*!|>'\"%@`\\\t\n\r \x85\u2028\ufeffé",
    *["- ", ": ", "? ", "\n  ", "\n    ", "\n---\n", "<<: ", '"<<"', "&a ", "*a", "!!str ", "!!map ", "|+", ">2", "${"],
    *["\\U00110000", "\\ud83d", "\\x", "%YAML 1.3\n", "%TAG ! a\n", ".inf", ".nan", "1e999", "0o7", "-0", "null", "[]"],
    *(f"{name}: " for name in Step.model_fields),
]
TYPES = {"n": {"type": "integer"}, "s": {"type": "string"}, "l": {"type": "array", "items": {"type": "number"}}}
CATALOG = {"t": ToolSpec(name="t", parameters={"type": "object", "properties": TYPES})}
# PyYAML knows YAML 1.1, which differs from 1.2 in its line breaks, in what an anchor's name may hold, and in a ? or :
# that starts a value inside brackets.
DIFFERS_IN_1_1 = re.compile(r"[\x85\u2028\u2029\ufeff]|[&*][\w-]*[?:%@`]|(?:^|[\[{,\s])[?:]\S")
WORD_VALUES = {"": None, "~": None, "null": None, "true": True, "false": False}


def piece(random):
    return random.choice(WORDS)


def check(text):
    try:
        source = read(text)
    except InvalidPlan as error:
        if error.problems[0].message.startswith(("not valid YAML", "a tab is used")):
            assert not both_references_read(text), f"valid YAML is refused: {error}"
        return
    for expected in reference(text):
        assert agrees(source.data, expected), f"read as {source.data!r}, not {expected!r}"
    with suppress(InvalidPlan):
        validate(source, CATALOG)


class Unquoted(str):
    """A scalar with no quotes and no tag, whose type YAML 1.1 and 1.2 decide differently."""


class Loader(yaml.SafeLoader):
    """PyYAML, leaving the type of each unquoted scalar open."""

    def resolve(self, kind, value, implicit):
        if kind is yaml.ScalarNode and implicit[0] and value != "<<":
            return "unquoted"
        return super().resolve(kind, value, implicit)


Loader.add_constructor("unquoted", lambda loader, node: Unquoted(node.value))


def reference(text):
    """A list of the one value that the reference reads, or an empty list if it has no say."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("[", "{")):
            return [json.loads(text, parse_float=Unquoted)]
    with suppress(Exception):
        return [] if DIFFERS_IN_1_1.search(text) else [yaml.load(text, Loader)]
    return []


def both_references_read(text):
    with suppress(Exception):
        return bool(reference(text)) and bool(list(YAML(typ="safe", pure=True).parse(text)))
    return False


def agrees(found, expected):
    if isinstance(expected, dict):
        return isinstance(found, dict) and agrees_mapping(found, expected)
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(agrees, found, expected))
    if isinstance(expected, Unquoted):
        return agrees_unquoted(found, expected)
    if isinstance(expected, str):
        return isinstance(found, str) and utf16(found) == utf16(expected)
    return repr(found) == repr(expected)


def agrees_mapping(found, expected):
    # A key that is a whole number may be written in several ways, and differs from the same digits in quotes. The
    # reference keeps only the text of a key, so it has no say on these.
    numbers = any(type(key) is int for key in found)
    ours, theirs = (
        {utf16(str(key)): value for key, value in side.items() if not (numbers and re.match(r"[-+]?\d", str(key)))}
        for side in (found, expected)
    )
    return ours.keys() == theirs.keys() and all(agrees(ours[key], theirs[key]) for key in ours)


def agrees_unquoted(found, text):
    if isinstance(found, str):
        return found == text and not re.fullmatch(r"null|true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?", text)
    if found is None or isinstance(found, bool):
        return WORD_VALUES.get(text.lower(), ...) is found
    if isinstance(found, int):
        return found == int(text, 0)
    number, written = Decimal(str(found)), Decimal(re.sub(r"\.(?=[iInN])", "", text))
    return number == written or (number.is_nan() and written.is_nan())


def utf16(text):
    """PyYAML leaves an escaped surrogate pair as two characters, where JSON and Planray make one."""
    return text.encode("utf-16", "surrogatepass")
