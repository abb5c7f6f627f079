"""Waits out a model's rate limit or outage, without using up the step's attempts.

Only a request that cost nothing is treated so. One that may have been billed is an ordinary failure.
"""

from planray.contracts.protocol import Finished
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import Node

LEAST_BACKOFF, LONGEST_BACKOFF = 0.05, 10.0
FOR_A_CONNECTION = 30.0
"""The default patience with a server that takes no connection, since a wrong address is the likelier cause."""


def is_waited_out(run: ActiveRun, node: Node, result: Finished) -> bool:
    """A step's own `retry` rules over patience, and configured `attempts` rule over the default patience."""
    call, settings = node.own_call, run.context.settings
    if call.kind == "call" or not call.tool or result.outcome != "transient" or result.usage:
        return False
    if node.role == "turn" and node.step.retry:
        return False
    own = "patience" in settings.of_model(call.tool).model_fields_set
    return own or "attempts" not in settings.retry.model_fields_set


def next_try(run: ActiveRun, node: Node, result: Finished) -> float | None:
    """When to ask the model again, or None if its patience does not reach that far."""
    retry, options = node.own_call.retry, run.context.settings.of_model(node.own_call.tool)
    patience = options.patience
    if result.error and result.error.code == "model_unreachable" and "patience" not in options.model_fields_set:
        patience = FOR_A_CONNECTION
    left, asked = patience - retry.waited, result.retry_after or 0
    if left < max(asked, LEAST_BACKOFF):
        return None
    ceiling = min(max(run.context.settings.retry.backoff, LEAST_BACKOFF) * 2.0 ** min(retry.waits, 30), LONGEST_BACKOFF)
    # The calls that were refused together must not all come back together.
    return run.now + min(asked + ceiling * run.context.random.uniform(0.25, 1), left)
