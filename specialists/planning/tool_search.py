"""The tools worth showing to a planner when there are too many: those in use, then the best matches.

SQLite's full-text search does the ranking (BM25). It matches words, and parts of words, which serve for the inflections
and compounds of any language. It does not translate: where a goal and the tools share no words, the planner asks for
a search of its own, in the tools' words.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, zip_longest

from planray.contracts.plan import Step
from planray.contracts.planning import PlanRequest
from planray.contracts.tools import ToolSpec

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which have no spaces, and Korean, whose words are short."""
_BETWEEN_WORDS = re.compile(r"[\s\x00-/:-@\[-`{-\x7f\u2000-\u206f\u3000-\u303f\ud800-\udfff]+")
_PART = 4
_LONGEST_TEXT = 2000
_TABLE = """CREATE VIRTUAL TABLE tools USING fts5 (
    name, words, parts, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")"""
_RANKED = "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 2, 1, 0.5), rowid LIMIT ?"


def select_tools(request: PlanRequest, size: int) -> list[ToolSpec]:
    """At most `size` tools, in the catalogue's order. The current plan's tools are kept even past that."""
    tools = request.tools
    if len(tools) <= size:
        return tools
    goal = request.goal
    about = [goal.objective, *goal.constraints, *goal.success, *request.inputs, request.reason]
    about += [answer for _, answer in request.answers]
    about += [problem for rejection in request.rejections for problem in rejection.problems]
    rankings = _search(tools, [*reversed(request.searches), " ".join(text[:_LONGEST_TEXT] for text in about)], size)

    in_use = set(_named(request.plan.steps if request.plan else []))
    remembered = (name for plan in request.advice.examples for name in _named(plan.steps))
    # Each query gives its best tool, then each its second best, so that no search crowds out another.
    found = filter(None, chain.from_iterable(zip_longest(*rankings)))
    known = dict.fromkeys(tool.name for tool in tools)
    ranked = [name for name in dict.fromkeys([*in_use, *remembered, *found, *known]) if name in known]
    kept = in_use.union(ranked[:size])
    return [tool for tool in tools if tool.name in kept]


def _named(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield from (call.tool for call in (step, step.fallback, step.undo) if call and call.tool)
        yield from step.tools or ()
        yield from _named(step.steps or ())


def _search(tools: list[ToolSpec], queries: list[str], most: int) -> list[list[str]]:
    """For each query, the names of the tools that match it, best first."""
    rows = []
    for number, tool in enumerate(tools):
        name, words = _words(tool.name), _words(_description(tool))
        rows.append((number, " ".join(name), " ".join(words), " ".join(_parts([*name, *words]))))
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(_TABLE)
        db.executemany("INSERT INTO tools (rowid, name, words, parts) VALUES (?, ?, ?, ?)", rows)
        return [
            [tools[number].name for (number,) in db.execute(_RANKED, [match, most])] if match else []
            for match in map(_match, queries)
        ]


def _description(tool: ToolSpec) -> str:
    parameters = tool.parameters.get("properties", {})
    notes = [str(schema.get("description", "")) for schema in parameters.values() if isinstance(schema, dict)]
    return " ".join([tool.description, *parameters, *notes])[:_LONGEST_TEXT]


def _match(query: str) -> str:
    """Any of the query's words or their parts. Each is quoted, and `_words` leaves no quote inside one."""
    words = list(dict.fromkeys(_words(query)))[:_LONGEST_TEXT]
    terms = [f'{{name words}}: "{word}"' for word in words]
    return " OR ".join([*terms, *(f'parts: "{part}"' for part in dict.fromkeys(_parts(words)))])


def _words(text: str) -> list[str]:
    """In a script with no spaces, each two characters in a row count as a word."""
    folded = unicodedata.normalize("NFKC", _HUMP.sub(" ", text)).casefold()
    paired = _UNSPACED.sub(lambda run: f" {' '.join(_slices(run[0], 2))} ", folded)
    return [word for word in _BETWEEN_WORDS.split(paired) if word]


def _parts(words: list[str]) -> list[str]:
    return [part for word in words if len(word) >= _PART for part in _slices(word, _PART)]


def _slices(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(max(len(text) - length + 1, 1))]
