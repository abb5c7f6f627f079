"""Compares a live state with the one folded from the journal, field by field. Only the fold may have changed either."""

from dataclasses import fields, is_dataclass
from functools import cache

from planray.runtime.state.node import Node

NOT_STATE = {"affected", "all_affected", "blobs", "vertex", "graph"}
"""The fold's output, a cache, and the compiled form of the plan."""


def first_difference(live, replayed):
    """The name of a field or a node in which two `RunState`s differ, if there is one."""
    for name in vars(live).keys() - NOT_STATE:
        if _plain(getattr(live, name)) != _plain(getattr(replayed, name)):
            return name
    return next((key for key, node in live.nodes.items() if _fields(node) != _fields(replayed.nodes[key])), None)


def _fields(value):
    return [_plain(getattr(value, name)) for name in _names(type(value))]


@cache
def _names(kind):
    return [field.name for field in fields(kind) if field.name not in NOT_STATE]


def _plain(value):
    """`value` with each node's key in place of the node, so that two trees can be compared."""
    kind = type(value)
    if value is None or kind in (str, int, bool, float):
        return value
    if kind is Node:
        return value.key
    if kind is dict:
        return {_plain(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if kind.__module__.startswith("planray.runtime") and is_dataclass(value):
        return _fields(value)
    return vars(value) if kind.__name__ == "BudgetAccount" else value
