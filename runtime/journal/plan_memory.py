"""Plan memory's SQL. With SQLite it has a file of its own. Every read is of one tenant's memories."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from planray.contracts.plan import Plan
from planray.contracts.records import Model
from planray.contracts.values import pack, unpack
from planray.runtime import clock
from planray.runtime.journal.database import Connection, Database, storable

Kind = Literal["plan", "lesson", "preference"]

KEPT = 1000
"""Plans, and lessons, for each tenant. The oldest go first."""

_COLUMNS = "id, tenant, kind, goal, text, plan, run, at"
_IDEOGRAPHS = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+")
_FILLER = re.compile("a|all|an|and|are|as|at|be|by|for|from|in|is|it|me|my|of|on|or|our|that|the|this|to|with")


class Remembered(Model):
    """A plan that worked, a lesson from a failure, or a standing preference."""

    id: int = 0
    tenant: str
    kind: Kind
    goal: str | None = None
    text: str | None = None
    plan: Plan | None = None
    run: str | None = None
    at: float = 0


@dataclass(frozen=True, slots=True)
class Note:
    """A memory to keep under `key`, in place of the one that is there. A plan with no `plan` only removes that one."""

    key: str
    memory: Remembered


class Memories:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def close(self) -> None:
        await self._database.close()

    async def expect(self, run: str, untrusted_tools: Collection[str]) -> None:
        put = "INSERT INTO expected VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET untrusted_tools = ?"
        await self._database.rows(put, [run, *[json.dumps(list(untrusted_tools))] * 2])

    async def expected(self) -> dict[str, list[str]]:
        rows = await self._database.rows("SELECT run, untrusted_tools FROM expected")
        return {run: json.loads(tools) for run, tools in rows}

    async def keep(self, notes: Sequence[Note], run: str | None = None) -> None:
        """With `run`, only if it is still expected: two processes may learn from it at once."""

        def store(db: Connection) -> None:
            if run is None or db.execute("DELETE FROM expected WHERE run = ? RETURNING 1", [run]).fetchall():
                for note in notes:
                    _keep(db, note.key, note.memory)

        await self._database.transact(store)

    async def plan(self, tenant: str, keys: Sequence[str]) -> Plan | None:
        where = "tenant = ? AND kind = 'plan' AND key IN (SELECT value FROM json_each(?)) ORDER BY id DESC"
        found = await self._select(f"FROM memories WHERE {where}", [tenant, json.dumps(keys)])
        return found[0].plan if found else None

    async def similar(self, tenant: str, kind: Kind, goal: str, limit: int) -> list[Remembered]:
        """The memories whose goals share words with `goal`, best first."""
        # Each word is quoted, so nothing in a goal is read as search syntax.
        query = " OR ".join(f'"{word}"' for word in list(dict.fromkeys(_words(goal)))[:64])
        if not query:
            return []
        return await self._select(
            f"FROM ({self._database.SIMILAR}) AS found CROSS JOIN memories USING (id) "
            "WHERE tenant = ? AND kind = ? ORDER BY rank, id DESC LIMIT ?",
            [query, tenant, kind, limit],
        )

    async def all(self, tenant: str, kind: Kind | None = None) -> list[Remembered]:
        where = "tenant = ? AND kind = coalesce(?, kind) ORDER BY id"
        return await self._select(f"FROM memories WHERE {where}", [tenant, kind])

    async def clear(self, tenant: str, id: int | None) -> int:
        delete = "DELETE FROM memories WHERE tenant = ? AND id = coalesce(?, id) RETURNING id"
        gone = await self._database.rows(delete, [tenant, id])
        await self._database.shrink()
        return len(gone)

    async def _select(self, clauses: str, parameters: list[Any]) -> list[Remembered]:
        rows = await self._database.rows(f"SELECT {_COLUMNS} {clauses}", parameters)
        records = [dict(zip(_COLUMNS.split(", "), row, strict=True)) for row in rows]
        return [Remembered(**record | {"plan": record["plan"] and unpack(record["plan"])}) for record in records]


def _keep(db: Connection, key: str, memory: Remembered) -> None:
    place = [memory.tenant, memory.kind]
    db.execute("DELETE FROM memories WHERE tenant = ? AND kind = ? AND key = ?", [*place, key])
    if memory.kind == "plan" and memory.plan is None:
        return
    goal, text = (part and storable(part) for part in (memory.goal, memory.text))
    row = [*place, key, goal, text, memory.plan and pack(memory.plan), memory.run, clock.now()]
    add = "INSERT INTO memories (tenant, kind, key, goal, text, plan, run, at) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    added = db.execute(f"{add} ON CONFLICT DO NOTHING RETURNING id", row).fetchall()
    if goal and added:
        db.execute("INSERT INTO goals (rowid, words) VALUES (?, ?)", [added[0][0], " ".join(_words(goal))])
        oldest = f"SELECT id FROM memories WHERE tenant = ? AND kind = ? ORDER BY id DESC LIMIT {2**62} OFFSET ?"
        db.execute(f"DELETE FROM memories WHERE id IN ({oldest})", [*place, KEPT])


def _words(text: str) -> list[str]:
    """Chinese and Japanese put no spaces between words, so each pair of their characters counts as one."""

    def pairs(found: re.Match[str]) -> str:
        return "".join(f" {found[0][start : start + 2]} " for start in range(max(len(found[0]) - 1, 1)))

    words = re.findall(r"[^\W_]+", _IDEOGRAPHS.sub(pairs, text.lower()))
    return [word for word in words if not _FILLER.fullmatch(word)]
