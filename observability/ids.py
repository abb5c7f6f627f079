"""Span ids. Each is worked out from what the span stands for, so any process, at any time, finds the same one."""

import hashlib
import re

_LAST_LABEL = re.compile(r"(/\d+\.\d+|\[\d+\]|[./][^./\[@]+)(@\d+)?$")


def span_id(uid: str, *names: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr((uid, *names)).encode(), digest_size=8).digest())


def step_span(uid: str, step: str) -> int:
    """The run's own span is that of its root, whose key is empty."""
    return span_id(uid, "step", step)


def attempt_span(uid: str, step: str, kind: str, number: int) -> int:
    return span_id(uid, kind, step, number)


def parent_step(step: str) -> str:
    label = _LAST_LABEL.search(step)
    return step[: label.start()] if label else ""
