"""Lets `planray.testing` answer in place of every model. While `script` is set, no provider is imported or asked."""

from collections.abc import Callable
from contextvars import ContextVar

from planray.specialists.models.messages import ModelReply

script: ContextVar[Callable[[], ModelReply] | None] = ContextVar("script", default=None)
"""Gives the reply to the request that is being sent."""
