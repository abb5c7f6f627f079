"""Results of reads that other runs may use. An entry goes when it has expired, or when its run is pruned."""

import json
from collections.abc import Sequence

from planray.runtime.journal.checks import checksum
from planray.runtime.journal.database import Connection, insert
from planray.runtime.journal.interface import CacheEntry
from planray.runtime.journal.tables import EACH, Tables


class Cache(Tables):
    async def get(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        """The results under these keys, less any that has expired or is damaged."""
        find = f"SELECT key, checksum, result FROM cache WHERE key IN {EACH} AND expires > ?"
        rows = await self._database.rows(find, [json.dumps(keys), now])
        return {key: result for key, expected, result in rows if checksum(result) == expected}

    async def put(self, entries: Sequence[CacheEntry], now: float) -> None:
        rows = {each.key: (each.key, each.run, each.expires, checksum(each.result), each.result) for each in entries}

        def store(db: Connection) -> None:
            db.execute("DELETE FROM cache WHERE expires <= ?", [now])
            db.execute(f"DELETE FROM cache WHERE key IN {EACH}", [json.dumps(list(rows))])
            insert(db, "INSERT INTO cache", list(rows.values()), "ON CONFLICT DO NOTHING")

        await self._database.transact(store)
