"""Reads large values. Each is stored once, by its hash, and events hold a `Ref` in its place."""

from collections.abc import Callable
from typing import Any

from planray.contracts.values import Ref, unpack

CACHE_BYTES = 64 * 2**20


class BlobCache:
    """Loads a value when it is first needed, and keeps the latest. A value never changes, so none can be stale."""

    def __init__(self, load: Callable[[str], bytes]) -> None:
        self._load = load
        self._cache: dict[Ref, Any] = {}
        self._refs: dict[int, Ref] = {}
        """The reference of each value in the cache, by the value's `id`."""
        self._size = 0

    def get(self, value: Any) -> Any:
        """The value behind a `Ref`. Anything else comes back as it is."""
        if type(value) is not Ref:
            return value
        if value not in self._cache:
            self.remember(value, unpack(self._load(value.digest)))
        return self._cache[value]

    def get_each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.get(value) for name, value in values.items()}

    def ref_of(self, value: Any) -> Ref | None:
        """The reference of this very object, if it is in the cache."""
        return self._refs.get(id(value))

    def remember(self, ref: Ref, value: Any) -> None:
        if ref in self._cache:
            return
        while self._cache and self._size + ref.size > CACHE_BYTES:
            oldest = next(iter(self._cache))
            del self._refs[id(self._cache.pop(oldest))]
            self._size -= oldest.size
        self._cache[ref] = value
        self._refs[id(value)] = ref
        self._size += ref.size
