"""Puts values in the place of references. A value is asked for once however many wait for it, and kept for a while."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planray.contracts.results import Failure
from planray.contracts.values import Ref, Table, tables_in, unpack, with_tables

CACHE_BYTES = 64 * 2**20


@dataclass(slots=True)
class _Waiter:
    args: dict[str, Any]
    missing: set[str]
    then: Callable[[dict[str, Any]], None]
    failed: Callable[[Failure], None]

    def fill(self, digest: str, data: bytes) -> None:
        # Each gets a copy of its own, because a tool may change its arguments.
        for name, value in self.args.items():
            if type(value) is Ref and value.digest == digest:
                self.args[name] = unpack(data)
        self.missing.remove(digest)
        if not self.missing:
            self.then(self.args)


class BlobFetcher:
    """Fetches the large arguments that arrive as references. `request` asks the Orchestrator for one digest."""

    def __init__(self, request: Callable[[str], None]) -> None:
        self._request = request
        self._cache: OrderedDict[str, bytes] = OrderedDict()
        """Packed values by digest, least recently used first, up to `CACHE_BYTES` in all."""
        self._size = 0
        self._waiting: dict[str, list[_Waiter]] = {}
        """For each digest that was requested and has not arrived, the attempts that need it."""

    def resolve(
        self, args: dict[str, Any], then: Callable[[dict[str, Any]], None], failed: Callable[[Failure], None]
    ) -> None:
        """Call `then` with the arguments once every reference is replaced: at once, if nothing must be fetched."""
        self._fetch(args, lambda loaded: self._resolve_tables(loaded, then, failed), failed)

    def _resolve_tables(
        self, args: dict[str, Any], then: Callable[[dict[str, Any]], None], failed: Callable[[Failure], None]
    ) -> None:
        """A table may be anywhere in an argument, and has a reference of its own."""
        refs = {table.data.digest: table.data for table in tables_in(args) if type(table.data) is Ref}

        def filled(table: Table, loaded: dict[str, Any]) -> Table:
            return table.with_data(loaded[table.data.digest]) if type(table.data) is Ref else table

        if refs:
            self._fetch(refs, lambda loaded: then(with_tables(args, lambda table: filled(table, loaded))), failed)
        else:
            then(args)

    def _fetch(
        self, args: dict[str, Any], then: Callable[[dict[str, Any]], None], failed: Callable[[Failure], None]
    ) -> None:
        digests = {value.digest for value in args.values() if type(value) is Ref}
        if not digests:
            then(args)
            return
        waiter = _Waiter(dict(args), set(digests), then, failed)
        for digest in digests:
            if digest in self._cache:
                self._cache.move_to_end(digest)
                waiter.fill(digest, self._cache[digest])
            elif digest in self._waiting:
                self._waiting[digest].append(waiter)
            else:
                self._waiting[digest] = [waiter]
                self._request(digest)

    def receive(self, digest: str, data: bytes) -> None:
        if digest not in self._cache and len(data) <= CACHE_BYTES:
            self._cache[digest] = data
            self._size += len(data)
            while self._size > CACHE_BYTES:
                self._size -= len(self._cache.popitem(last=False)[1])
        for waiter in self._waiting.pop(digest, ()):
            waiter.fill(digest, data)

    def fail(self, digest: str, error: Failure) -> None:
        for waiter in self._waiting.pop(digest, ()):
            waiter.failed(error)

    def forget_waiting(self) -> None:
        self._waiting.clear()
