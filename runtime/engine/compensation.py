"""Undoes a run's writes, newest first, which is the reverse of any order that their dependencies allowed."""

from typing import Any

from planray.contracts.events import ChildAdded, UndoSkipped
from planray.contracts.tools import Catalog
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.doubt import set_effect
from planray.runtime.engine.undo_queue import UndoQueue
from planray.runtime.language.syntax import Expression
from planray.runtime.language.templates import pieces, templated
from planray.runtime.state.lookup import lineage
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState


def kept_at(state: RunState, step: str | None) -> list[str]:
    """The top-level steps that a checkpoint stands for: the step with all its ancestors."""
    steps = state.root.steps or {}
    if step is None:
        return []
    kept = {steps[step], *lineage(steps[step])}
    return [id for id, node in steps.items() if node in kept]


def advance_compensation(run: ActiveRun) -> bool:
    """Take compensation one step on. True when nothing is left to undo."""
    state = run.state
    if run.undoing is None:
        assert state.halt
        run.undoing = UndoQueue(writes_to_undo(state, state.halt.to))
    writes = run.undoing.writes
    while writes:
        write = writes[-1]
        if write in state.applied and write not in state.not_undone and not _undo(run, write):
            return False
        writes.pop()
    run.undoing = None
    return True


def writes_to_undo(state: RunState, checkpoint: str | None) -> list[Node]:
    """All applied writes, except those of the checkpoint's steps and those that these steps are matched to."""
    kept = [node for id in kept_at(state, checkpoint) for node in (state.root.steps or {})[id].subtree()]
    staying = {*kept, *(node.call.matched for node in kept if node.call)}
    return [write for write in state.applied if write not in staying]


def _undo(run: ActiveRun, write: Node) -> bool:
    """True once the write is undone, or known to stay."""
    undo = write.undo
    if undo is None:
        if run.hold:
            return False
        if (obstacle := obstacle_to_undo(run.context.catalog, write)) is None:
            run.emit(ChildAdded, step=write.key, role="undo")
            return False
        run.emit(UndoSkipped, step=write.key, reason=obstacle)
    elif not undo.finished:
        return False
    elif undo.status == "succeeded" or (undo.call and undo.call.effect.status == "applied"):
        set_effect(run, write, "compensated")
    else:
        run.emit(UndoSkipped, step=write.key, reason=f"its undo failed: {undo.error and undo.error.message}")
        assert run.undoing
        for earlier in run.undoing.needed_by(write):
            if earlier not in run.state.not_undone:
                run.emit(UndoSkipped, step=earlier.key, reason=f"{write.name} depends on it, and was not undone")
    return True


def obstacle_to_undo(catalog: Catalog, write: Node) -> str | None:
    """Why the write cannot be undone, if it cannot."""
    spec = catalog.get(write.own_call.tool)
    own = write.step.undo if write.role not in ("fallback", "inner") else None
    if not own and not (spec and spec.compensator):
        return "it has no undo, and its tool has no compensation"
    if not write.own_call.answered and (not own or _names_output(own.args)):
        return "its undo needs its result, which could not be stored"
    return None


def _names_output(args: dict[str, Any]) -> bool:
    parts = (piece for _, text in templated(args) for piece in pieces(text))
    return any(isinstance(piece, Expression) and "output" in piece.context for piece in parts)
