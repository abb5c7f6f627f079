"""FanOutQA as a suite, scored by loose matching of the gold answer's strings."""

import json
from pathlib import Path
from typing import Any

from benchmarks.fanoutqa.library import Library, Question, facts, texts, words
from planray import PlanrayError

_SPLITS = {"dev": slice(0, None, 2), "test": slice(1, None, 2), "all": slice(None)}


def questions(folder: Path) -> list[Question]:
    path = folder.expanduser() / "questions.json"
    try:
        return list(json.loads(path.read_bytes()))
    except OSError as error:
        raise PlanrayError("unreadable_file", f"cannot read {path}: {error.strerror}") from None


def gives_itself_away(question: Question) -> bool:
    """Whether one lookup would pass."""
    return any(scored(question["answer"], fact["answer"])["passed"] for fact in facts(question))


def tasks(options: dict[str, Any]) -> list[dict[str, Any]]:
    if options["split"] not in _SPLITS:
        raise PlanrayError("invalid_argument", f"split is one of {', '.join(_SPLITS)}, not {options['split']!r}")
    kept = [question for question in questions(Path(options["data"])) if not gives_itself_away(question)]
    return [{"id": each["id"], "goal": each["question"], "data": each} for each in kept[_SPLITS[options["split"]]]]


def environment(task: Any, options: dict[str, Any]) -> Library:
    return Library(task.data)


def check(task: Any, output: Any, library: Library) -> dict[str, Any]:
    return scored(task.data["answer"], output)


def scored(gold: Any, output: Any) -> dict[str, Any]:
    """The share of the gold answer's keys and values whose words are in the output, in order. Passing takes all."""
    said = f" {' '.join(words(' ; '.join(texts(output))))} "
    wanted = [*gold, *texts(list(gold.values()))] if isinstance(gold, dict) else texts(gold)
    missing = [text for text in wanted if f" {' '.join(words(text))} " not in said]
    why = f"the answer lacks {', '.join(map(repr, missing))}" if missing else ""
    return {"passed": not missing, "why": why, "score": 1 - len(missing) / len(wanted)}
