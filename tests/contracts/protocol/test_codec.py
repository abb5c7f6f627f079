from datetime import date
from decimal import Decimal

import pytest

from planray.contracts import protocol as msg
from planray.contracts.planning import Note, Observation
from planray.contracts.protocol.codec import pack_messages, unpack_messages
from planray.contracts.results import Failure, Result, StepReport
from planray.contracts.usage import Usage
from planray.contracts.values import Ref

ARGS = {"price": Decimal("1.10"), "day": date(2026, 1, 2), "text": Ref("ab", 9000), "shaped": {"code": "x"}}
ATTEMPT = msg.Attempt(ticket=1, run="r", step="s", number=1, tool="t", pool="p", args=ARGS, timeout=1.5)
ERROR = Failure(code="raised", message="no")
RESULT = Result(run="r", status="failed", error=ERROR, steps={"s": StepReport(status="succeeded", output=ARGS)})


@pytest.mark.parametrize(
    "message",
    [
        msg.Nudge(),
        ATTEMPT,
        msg.Holding([ATTEMPT]),
        msg.Reset([msg.Placement(ATTEMPT, "executor")]),
        msg.Roster(2, 1, [msg.Member(address="a", role="executor", pool="p", slots=3)]),
        msg.Claim(1, ARGS, {"ab": b"\0"}, most=Usage(tokens=5)),
        msg.Finished(ticket=1, outcome="raised", started=1, ended=2, output=ARGS, error=ERROR, notes=[Note(text="n")]),
        msg.Observed(Observation(run="r", step="s", tool="t", attempt=1, seconds=0, error=ERROR)),
        msg.Reply(7, RESULT, commits=[(0.5, 3)]),
        msg.Loads({"p": msg.Load(queued=2)}, {"a": 1}),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_message_arrives_as_it_was_sent_with_the_models_inside_it(message):
    assert unpack_messages(pack_messages([message, msg.Release(3)])) == [message, msg.Release(3)]
