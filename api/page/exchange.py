"""One message of a thread as the chat screen shows it: what was said, then each of the agent's turns and calls."""

from collections import defaultdict
from typing import Any

from planray.contracts.planning import TurnReply, UserMessage
from planray.contracts.results import ENDED, FOR_PEOPLE
from planray.contracts.threads import REPLY
from planray.contracts.tools import Catalog
from planray.page.cards import card
from planray.page.controls import shown_status
from planray.page.details import Details
from planray.page.history import History, activity
from planray.page.text import BRIEF, WHOLE, as_text, clipped
from planray.runtime.journal.interface import Mark
from planray.runtime.state.node import Node

_CARDS = 25


def exchange(history: History, catalog: Catalog, mark: Mark, run: str) -> dict[str, Any]:
    """`run` is the id that the tenant uses."""
    state, describe = history.state, Details(history, history.state.last_at)
    assert state.created.thread
    said, task = UserMessage.model_validate(state.blobs.get(state.created.thread.said)), state.nodes[REPLY]
    asked = [record for record in history.waits_by_id.values() if record.for_people and not record.before]
    cards: defaultdict[Node, list[dict[str, Any]]] = defaultdict(list)
    for record in asked[:_CARDS]:
        # A call in a plan that the agent wrote has its card under that plan.
        line = next((node for node in state.nodes[record.opened.step].ancestry() if node.parent is task), task)
        cards[line].append(card(history, record.opened.wait.id, catalog, mark) | {"run": run})
    shown = {each["id"] for some in cards.values() for each in some}

    def line_of(node: Node) -> dict[str, Any]:
        line = {"key": node.key, "cards": cards[node]}
        if node is task or node.role == "turn":
            return line | _words(history, node)
        result = clipped(node.error.message) if node.error else describe.text(node.output, BRIEF)
        return line | {
            "tool": activity(node),
            "status": history.status(node),
            "args": describe.arguments(node.call.args if node.call else None, BRIEF),
            "result": result if node.error or node.output is not None else None,
        }

    # An unfinished turn has no line. Its text comes from the run's stream.
    nodes = [node for node in [*task.members(), task] if cards[node] or node.role == "inner" or node.finished]
    waits = [node.wait.wait for node in state.waits.values() if node.wait]
    error = mark.quarantine or (state.last_status.error and state.last_status.error.message)
    return {
        "run": run,
        "at": state.created.at,
        "text": said.text,
        "files": [file.name or file.media_type for file in said.files],
        "specialist": task.step.specialist,
        "status": shown_status(state.status, paused=bool(state.pause), halted=bool(state.halt)),
        "ended": state.status in ENDED,
        "held": next((clipped(wait.message) for wait in waits if wait.kind not in FOR_PEOPLE), None),
        "lines": [line_of(node) for node in nodes],
        "more_waits": sum(wait.kind in FOR_PEOPLE and wait.id not in shown for wait in waits),
        "error": error and clipped(error),
    }


def _words(history: History, node: Node) -> dict[str, Any]:
    """What the model wrote in a turn. An answer that is `data` is not Markdown."""
    if node.role != "turn" or node.status != "succeeded":
        return {}
    reply = TurnReply.model_validate(history.state.blobs.get(node.output))
    if reply.kind == "answer" and not isinstance(reply.answer, str):
        return {"data": as_text(reply.answer, WHOLE)}
    return {"text": clipped(reply.spoken, WHOLE)} if reply.kind in ("calls", "answer") else {}
