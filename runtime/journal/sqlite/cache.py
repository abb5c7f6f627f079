"""Results of reads that other runs may use. An entry goes when it has expired, or when its run is pruned."""

import json
import sqlite3
from collections.abc import Sequence

from planray.runtime.journal.checks import checksum
from planray.runtime.journal.interface import CacheEntry
from planray.runtime.journal.sqlite.tables import EACH, Tables


class Cache(Tables):
    async def get(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        """The results under these keys, less any that has expired or is damaged."""
        find = f"SELECT key, checksum, result FROM cache WHERE key IN {EACH} AND expires > ?"
        rows = await self._database.rows(find, [json.dumps(keys), now])
        return {key: result for key, expected, result in rows if checksum(result) == expected}

    async def put(self, entries: Sequence[CacheEntry], now: float) -> None:
        rows = [(entry.key, entry.run, entry.expires, checksum(entry.result), entry.result) for entry in entries]

        def store(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM cache WHERE expires <= ?", [now])
            db.executemany("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?, ?)", rows)

        await self._database.transact(store)
