"""The meter of one evaluation. An operation is charged before it runs, so one that is too costly never starts."""

from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.files import File
from planray.contracts.limits import MAX_EXPRESSION_WORK, MAX_VALUE_DEPTH
from planray.contracts.values import Table, jsonable, to_json

CHARACTERS_PER_UNIT = 32
CONTAINERS = frozenset({list, tuple, dict, set})
_DESCRIPTION_WEIGHT = 100
_MOST_COLLISIONS = 32
_KINDS = {
    "NoneType": "null",
    "str": "text",
    "bytes": "bytes",
    "bool": "true or false",
    "int": "a number",
    "float": "a number",
    "Decimal": "a number",
    "dict": "a mapping",
    "File": "a file",
    "Table": "a table",
    "tuple": "a list",
    "timedelta": "a duration",
}

CHECKPOINT: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)
"""Called every so often during an evaluation, so that whoever asked for it can set it aside and do other work."""
_UNITS_BETWEEN_CHECKPOINTS = 500


class ExpressionError(PlanrayError):
    """An expression that cannot be read or evaluated. Its message says what is wrong, then how to fix it."""

    def __init__(self, code: str, fault: str, cure: str | None = None) -> None:
        super().__init__(code, f"{fault}; {cure}" if cure else fault)
        self.fault = fault
        self.cure = cure


def failed(fault: str, cure: str | None = None) -> ExpressionError:
    return ExpressionError("expression_failed", fault, cure)


def kind_of(value: Any) -> str:
    name = type(value).__name__
    return _KINDS.get(name, f"a {name}")


def as_text(value: Any) -> str:
    """Plain data as it reads inside longer text."""
    simple = value if type(value) in CONTAINERS else jsonable(value)
    return simple if isinstance(simple, str) else to_json(simple)


def integer_weight(bits: int) -> int:
    # Dividing and printing are quadratic in a number's length.
    return 1 + (bits // 512) ** 2


def _scalar_weight(value: Any) -> int:
    kind = type(value)
    if kind is str or kind is bytes:
        return 1 + len(value) // CHARACTERS_PER_UNIT
    if kind is File or (kind is Table and type(value.data) is bytes):
        return 1 + len(value.data) // CHARACTERS_PER_UNIT
    if kind is Table:
        return _DESCRIPTION_WEIGHT
    if kind is int:
        return integer_weight(value.bit_length())
    if kind is Decimal:
        return integer_weight(4 * abs(value.adjusted()) + 8 * max(value.__sizeof__() - 104, 0))
    return 1


class CostMeter:
    """Counts the cost of one evaluation, and raises `ExpressionError` when it would pass the limit."""

    def __init__(self) -> None:
        self.left = MAX_EXPRESSION_WORK
        self._checkpoint_at = self.left - _UNITS_BETWEEN_CHECKPOINTS
        self._by_hash: dict[int, list[Any]] = {}

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left >= self._checkpoint_at:
            return
        if self.left < 0:
            raise ExpressionError(
                "expression_too_costly",
                f"needs more than {MAX_EXPRESSION_WORK:,} operations",
                "do work of this size in a tool",
            )
        self._checkpoint_at = max(self.left - _UNITS_BETWEEN_CHECKPOINTS, 0)
        CHECKPOINT.get()()

    def text(self, characters: int) -> None:
        self.spend(max(characters, 0) // CHARACTERS_PER_UNIT)

    def weigh(self, value: Any) -> int:
        """Pays for reading all of `value`, a shared part each time that it appears, and returns the price."""
        before = self.left
        decimals, heaviest = 0, 1
        pending = [value]
        while pending:
            part = pending.pop()
            kind = type(part)
            if kind in CONTAINERS:
                self.spend(1)
                pending += part.values() if kind is dict else ()
                pending += part
                # Each pending part will cost at least a unit. If they already exceed what is left, fail now,
                # before the list uses more memory.
                if len(pending) > self.left:
                    self.spend(len(pending))
            else:
                self.spend(weight := _scalar_weight(part))
                decimals += kind is Decimal
                heaviest = weight if kind is int and weight > heaviest else heaviest
        # A long integer is converted anew for each Decimal that it is compared with.
        self.spend(decimals * (heaviest - 1))
        return before - self.left

    def key(self, key: Any) -> Any:
        """Pays for hashing `key`. Numbers can be chosen so that all have one hash, which makes a set quadratic."""
        if type(key) is str:
            self.text(len(key))
        elif type(key) is not int or key.bit_length() > 60:
            weight = self.weigh(key)
            alike = self._by_hash.setdefault(hash(key), [])
            self.spend(weight * len(alike) if len(alike) < _MOST_COLLISIONS else MAX_EXPRESSION_WORK)
            if key not in alike:
                alike.append(key)
        return key

    def members(self, value: Any) -> list[Any]:
        """What a loop over `value` sees. A set is sorted, so that every process sees the same order."""
        if type(value) not in CONTAINERS and type(value) not in (str, bytes):
            raise failed(f"cannot loop over {kind_of(value)}", "write `value or []`" if value is None else None)
        self.spend(len(value))
        if type(value) is not set:
            return list(value)
        self.weigh(value)
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)

    def to_plain(self, value: Any) -> Any:
        """`value` as plain data. Parts that it holds more than once are paid for, since storing it copies them."""
        return self._to_plain(value, set(), 0)

    def _to_plain(self, value: Any, seen: set[int] | None, depth: int) -> Any:
        container = type(value) in CONTAINERS
        if seen is not None and (container or _scalar_weight(value) > 1):
            if id(value) in seen:
                self.weigh(value)
                seen = None
            else:
                seen.add(id(value))
        if not container:
            return value
        CHECKPOINT.get()()
        if depth > MAX_VALUE_DEPTH:
            raise failed(f"the result is nested more than {MAX_VALUE_DEPTH} levels deep")
        if type(value) is dict:
            return {
                self._to_plain_key(key, seen): self._to_plain(member, seen, depth + 1) for key, member in value.items()
            }
        members = self.members(value) if type(value) is set else value
        return [self._to_plain(member, seen, depth + 1) for member in members]

    def _to_plain_key(self, key: Any, seen: set[int] | None) -> Any:
        if type(key) is tuple:
            raise failed("a key in the result is a tuple", "use text or a number")
        return key if type(key) is str and len(key) < 256 else self._to_plain(key, seen, 0)

    def written(self, value: Any) -> str:
        """What `str` gives: a list or mapping as JSON, anything else as Python writes it."""
        self.weigh(value)
        return to_json(self.to_plain(value)) if type(value) in CONTAINERS else str(value)
