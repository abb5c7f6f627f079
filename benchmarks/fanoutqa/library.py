"""The lookup tool. It knows one question's simplest sub-answers, and finds one by the words of a question."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

from typing_extensions import TypedDict

from planray import ToolError, tool

Question = dict[str, Any]

_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at by did do does for from has have how in is it its of on or s "
        "that the their to was were what which who with",
    )
)
_NUMBERS = dict(
    zip(re.findall(r"\w+", "one two three four five six seven eight nine ten"), map(str, range(1, 11)), strict=True)
)
_SAME = _NUMBERS | {
    "born": "birth",
    "birthday": "birth",
    "birthdate": "birth",
    "old": "age",
    "tall": "height",
    "biggest": "largest",
}
_LEAST_LIKENESS = 0.2


class Found(TypedDict):
    question: str
    answers: list[str]


def facts(question: Question) -> Iterator[Question]:
    """The sub-questions that are not made of others. Any other has already done some of the fanning out."""
    for part in question["decomposition"]:
        yield from facts(part) if part["decomposition"] else [part]


def texts(answer: Any) -> list[str]:
    if isinstance(answer, dict):
        return [f"{name}: {', '.join(texts(value))}" for name, value in answer.items()]
    if isinstance(answer, list):
        return [text for member in answer for text in texts(member)]
    return [("yes" if answer else "no") if isinstance(answer, bool) else str(answer)]


def words(text: str) -> list[str]:
    """Without case, accents, punctuation, or the commas in numbers."""
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return re.findall(r"\d+\.\d+|\d+|[^\W\d_]+", re.sub(r"(?<=\d),(?=\d{3})", "", bare.casefold()))


def _stems(text: str) -> set[str]:
    return {_SAME.get(word, word).removesuffix("s")[:6] for word in words(text) if word not in _FILLER}


class Library:
    def __init__(self, question: Question) -> None:
        self._facts = [(fact, _stems(fact["question"])) for fact in facts(question)]
        counts = Counter(stem for _, stems in self._facts for stem in stems)
        self._weights = {stem: math.log(1 + len(self._facts) / count) for stem, count in counts.items()}
        self.tools = [tool(self.lookup, effect="read")]

    async def lookup(self, question: str) -> Found:
        """Look up one simple fact in an encyclopedia: a list of things, or one property of one named thing.

        Returns the nearest question that it has an entry for, and that entry's answers: one for each member of a list,
        and otherwise just one. Fails if no entry is near.
        """
        asked = _stems(question)
        scored = [(self._likeness(asked, stems) + (fact["question"] == question), fact) for fact, stems in self._facts]
        best = max(score for score, _ in scored)
        nearest = [fact for score, fact in scored if math.isclose(score, best)]
        if best < _LEAST_LIKENESS or len({fact["question"] for fact in nearest}) > 1:
            raise ToolError("no one entry fits; ask for a list, or for one property of one named thing")
        # A few decompositions ask the same thing twice, with different answers.
        answers = dict.fromkeys(tuple(texts(fact["answer"])) for fact in nearest)
        return {"question": nearest[0]["question"], "answers": [text for each in answers for text in each]}

    def _likeness(self, asked: set[str], known: set[str]) -> float:
        """The cosine of two sets of words. A word that tells entries apart weighs most, and an unknown one least."""

        def weight(stems: set[str]) -> float:
            return math.fsum(self._weights.get(stem, math.log(2)) for stem in stems)

        return weight(asked & known) / (math.sqrt(weight(asked) * weight(known)) or 1)
