"""Seeds that hold a conversation under faults, and the mutations that they must notice."""

import pytest

from planray.control import chat
from planray.runtime.engine.calls import claim
from planray.runtime.state import fold_thread
from simulation import broken
from simulation.seeds import first_to_break, pass_and_reach
from support.mutation import mutate

pytestmark = pytest.mark.slow

PATHS = ["thread_joined", "wait earlier_message", "doubt_settled", "call_inherited", f"check: {broken.KEEPS_DOUBTS}"]


def test_a_conversation_keeps_its_doubts_under_faults():
    pass_and_reach(dict.fromkeys(PATHS, 3), at_least=40, threads=True)


@pytest.mark.parametrize(
    ("function", "old", "new", "told"),
    [
        (claim._claim_tool, "if doubt.call == call_fingerprint", "if False", "repeats"),
        (claim._claim_tool, "call_fingerprint in state.made_earlier", "False", "repeats"),
        (chat.Chat._doubts_in, "open_doubts(state)", "[]", "repeats"),
        (fold_thread._thread_joined, "past.made", "None", "repeats"),
        (claim._claim_tool, "call_fingerprint in state.earlier_denials", "False", "was denied in"),
        (fold_thread._thread_joined, "tuple(past.untrusted)", "()", "a stranger's words"),
    ],
)
def test_a_doubt_that_is_lost_is_noticed(monkeypatch, function, old, new, told):
    mutate(monkeypatch, function, old, new)
    assert first_to_break(f"{broken.KEEPS_DOUBTS}.*{told}", threads=True)
