"""When a read takes a result that an earlier call left in the cache.

A tool with a cache always claims, and the hit comes with the claim. It is looked at only once policy has allowed the
call and any approval has been given. It is then journalled as an attempt that returned, so it keeps its tool's
untrusted mark, and recovery never needs the cache.
"""

from planray.contracts.protocol import Claim, Finished
from planray.contracts.values import unpack
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import Node


def may_use_cache(run: ActiveRun, node: Node) -> bool:
    """False wherever the run has a reason to want what is true now."""
    state = run.state
    polls = any(above.role == "round" for above in node.ancestry())
    # A second attempt follows a hit that failed `ensures`, or a person's word to try again.
    return state.created.cache and not (state.writes or state.ensures_failed or polls or node.own_call.attempts)


def cached_result(run: ActiveRun, claim: Claim) -> Finished:
    assert claim.cached
    output, blobs = unpack(claim.cached)
    return Finished(ticket=claim.ticket, outcome="returned", started=run.now, ended=run.now, output=output, blobs=blobs)
