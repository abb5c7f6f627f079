"""A tool that needs a person's input. Its attempt ends as `asked`, and the next attempt has the reply."""

from typing import Any

from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import Node


def put_to_a_person(run: ActiveRun, node: Node) -> None:
    call = node.own_call
    assert call.question
    if not node.wait:
        message, choices = call.question["message"], call.question["choices"]
        untrusted = list(node.output_taint)
        run.open_wait(
            node, "question", {"tool": call.tool, "message": message, "choices": choices, "untrusted": untrusted}
        )


def reply_for(run: ActiveRun, node: Node) -> dict[str, Any] | None:
    reply = node.own_call.reply
    return reply and reply | {"value": run.values.get(reply["value"])}
