import os
from pathlib import Path

import pytest

from benchmarks.fanoutqa import hooks
from benchmarks.fanoutqa.__main__ import measure, run_gold
from benchmarks.fanoutqa.library import Library
from planray import ToolError

DATA = Path(os.environ.get("BENCH_DATA", "")) / "fanoutqa"


def part(id, question, answer, depends_on=(), parts=()):
    return {"id": id, "question": question, "answer": answer, "depends_on": depends_on, "decomposition": parts}


HEIGHTS = {"Mont Pelé": 4806, "Grey Horn": 4634}
EACH = [part(str(n), f"What is the height of {name}?", height) for n, (name, height) in enumerate(HEIGHTS.items())]
QUESTION = part(
    "a",
    "How tall are the two highest peaks?",
    HEIGHTS,
    parts=[
        part("b", "What are the two highest peaks?", list(HEIGHTS)),
        part("c", "List all heights", HEIGHTS, ["b"], EACH),
    ],
)


@pytest.mark.parametrize(
    ("asked", "answers"),
    [("Top 2 highest peaks", list(HEIGHTS)), ("How tall is mont pele", ["4806"]), ("Grey Horn's height", ["4634"])],
)
async def test_a_lookup_takes_a_question_in_other_words(asked, answers):
    assert (await Library(QUESTION).lookup(asked))["answers"] == answers


@pytest.mark.parametrize("asked", ["What is the height of Everest?", "List all heights", "Who wrote Emma?", ""])
async def test_a_lookup_gives_neither_a_guess_nor_the_whole_answer(asked):
    with pytest.raises(ToolError):
        await Library(QUESTION).lookup(asked)


def test_the_score_is_the_share_of_gold_strings_in_the_answer():
    assert hooks.scored(HEIGHTS, "Mont Pele is 4,806 m; grey horn is 4634m.")["passed"]
    assert hooks.scored(HEIGHTS, {"Mont Pelé": 4806, "Grey Horn": 14634})["score"] == 0.75


async def test_a_nested_decomposition_runs_as_a_dag():
    counts = await run_gold(QUESTION)
    assert counts["ran in order with every gold sub-answer"] == 1
    assert (counts["lookups"], counts["lookups on the longest paths"]) == (3, 2)


@pytest.mark.skipif(not DATA.is_dir(), reason="BENCH_DATA names no folder with fanoutqa/ in it")
async def test_the_authors_decompositions_run_as_dags():
    measured = await measure(DATA, every=16)
    assert measured["ran in order with every gold sub-answer"] == measured["questions"] == 10
