"""The core's view of large values: loaded only when an expression needs one, and never packed twice."""

from collections.abc import Callable
from typing import Any

from planray.contracts.values import Ref, stow, unpack

CACHE_BYTES = 64 * 2**20


class BlobCache:
    def __init__(self, load: Callable[[str], bytes]) -> None:
        self._load = load
        self.unsaved: dict[str, bytes] = {}
        """What the next commit must store."""
        self._cache: dict[Ref, Any] = {}
        self._refs: dict[int, Ref] = {}
        self._size = 0

    def get(self, value: Any) -> Any:
        if type(value) is not Ref:
            return value
        if value not in self._cache:
            self._remember(value, unpack(self.unsaved.get(value.digest) or self._load(value.digest)))
        return self._cache[value]

    def get_each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.get(value) for name, value in values.items()}

    def stow(self, value: Any, path: str) -> Any:
        if known := self._refs.get(id(value)):
            return known
        stowed = stow(value, self.unsaved, path)
        if stowed is not value and stowed not in self._cache:
            self._remember(stowed, value)
        return stowed

    def stow_each(self, values: dict[str, Any], step: str) -> dict[str, Any]:
        return {name: self.stow(value, f"the argument {name} of {step}") for name, value in values.items()}

    def _remember(self, ref: Ref, value: Any) -> None:
        while self._cache and self._size + ref.size > CACHE_BYTES:
            oldest = next(iter(self._cache))
            del self._refs[id(self._cache.pop(oldest))]
            self._size -= oldest.size
        self._cache[ref] = value
        self._refs[id(value)] = ref
        self._size += ref.size
