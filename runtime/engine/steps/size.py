"""The limit on the steps of one run, which is checked before they are made."""

from planray.contracts.errors import PlanrayError
from planray.contracts.limits import MAX_RUN_STEPS
from planray.runtime.language.syntax import Expression
from planray.runtime.language.templates import pieces, templated
from planray.runtime.state.lookup import find_step
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState


def require_room(state: RunState, more: int) -> None:
    _require_at_most(len(state.nodes) + more)


def require_room_for_items(state: RunState, each: Node, items: int) -> None:
    """A `for_each` that will make the same items in every item around it is counted for all of those at once."""
    steps = items * (1 + len(each.step.steps or ()))
    require_room(state, steps)
    if each.parent is not state.root:
        _require_at_most(steps * _certain_repeats(each))


def _require_at_most(steps: int) -> None:
    if steps > MAX_RUN_STEPS:
        raise PlanrayError(
            "too_many_steps",
            f"the run would have {steps:,} steps or more, and the limit is {MAX_RUN_STEPS:,}; "
            "give a tool many items in one call, or split the work into several runs",
        )


def _certain_repeats(each: Node) -> int:
    texts = [text for _, text in templated(each.step.for_each)]
    expressions = [piece for text in texts for piece in pieces(text) if isinstance(piece, Expression)]
    if any(expression.context - {"inputs"} for expression in expressions):
        return 1
    read = [find_step(each, id) for expression in expressions for id in expression.steps]
    around_reads = {above for step in read if step for above in step.ancestry()}
    repeats = 1
    for above in each.ancestry():
        # With a condition, or a dependency that may be skipped, this step may not run in the other items.
        conditional = above.role == "step" and (above.step.when is not None or above.vertex.needs)
        if conditional or above.vertex.when_per_item or above in around_reads or above.scope:
            break
        if above.role == "item":
            repeats *= len(above.parent.children or ())
    return repeats
