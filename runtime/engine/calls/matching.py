"""Write matching: a new version of a plan does not repeat a write that an earlier version made.

A planner may rename a step, move it into a block, or write the whole plan afresh, so names prove nothing. A write is
known by its fingerprint: its tool and its converted arguments. When a write is claimed and an earlier one has the same
fingerprint, the new call sends nothing and takes the earlier one's outcome. But a plan may also mean to make the same
write twice, and then it must. Three examples, in which `pay(5)` is a write:

1. *Renamed.* Version 1 has `a: pay(5)`, which is applied. Version 2 drops `a` and adds `b: pay(5)`. `b` restates `a`,
   and is matched to it. One payment is made.

2. *Asked for twice, and then three times.* Version 1 has `a: pay(5) for_each [x, x]`, and both are applied. Version 2
   has `b: pay(5) for_each [x, x, x]`. An earlier write stands in for at most one call of each version, so `b[0]` takes
   `a[0]`, `b[1]` takes `a[1]`, and `b[2]` is sent. Three payments are made, as version 2 asks.

3. *Two steps, and one is tried again.* Version 1 has `a: pay(5)` and `b: pay(5)`. `a` is applied and `b` is refused.
   The planner leaves both as they are, so `b` gets a new node. They were written together as two different steps, so
   the plan means two payments, and `b` is sent.

A write that is under way or unknown is matched too: the new call waits, and is sent only if that one turns out to have
had no effect. One that had none, or has been compensated, is never matched. A step that is added beside an equal one
that the new version keeps is taken for a restatement too; `repeat: true` says that it is not, and turns matching off.
"""

from functools import partial

from planray.contracts.events import CallMatched
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.write_index import WriteIndex
from planray.runtime.engine.steps.ending import fail, succeed
from planray.runtime.state.node import Node


def restated_write(writes: WriteIndex, node: Node) -> Node | None:
    """The oldest of these that the node restates. By example 3, it is not of another step written with this one."""
    return writes.oldest(node.origin.written_in, node.origin.step)


def equal_writes(run: ActiveRun, node: Node, fingerprint: str) -> WriteIndex:
    """The writes that may stand in for a call of the node's version. `fingerprint` must be in `state.writes`."""
    key = fingerprint, node.origin.created_in
    if key not in run.write_indexes:
        run.write_indexes[key] = WriteIndex(run.state.writes[fingerprint], partial(_available, node.origin.created_in))
    return run.write_indexes[key]


def _available(version: int, write: Node) -> bool:
    call = write.own_call
    may_have_happened = call.writing or call.effect.status in ("unknown", "applied")
    # Example 2: the write is this version's own, or already stands in for one of this version's calls.
    return may_have_happened and all(other.origin.created_in != version for other in (write, *call.followers))


def follow(run: ActiveRun, node: Node) -> None:
    """Give a matched call the outcome of the earlier one, once that is known."""
    write = node.own_call.matched
    assert write
    if write in run.state.unresolved:
        return
    earlier = write.own_call
    if earlier.answered and earlier.effect.status != "compensated":
        succeed(run, node, write.output)
    elif earlier.effect.status == "applied":
        # It took effect, but its result could not be stored.
        assert earlier.retry.error
        fail(run, node, earlier.retry.error)
    else:
        # It had no effect, or has been undone, so this call must be made after all.
        run.emit(CallMatched, step=node.key, earlier=None)
