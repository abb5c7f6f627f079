"""The office's tables, and how two states of them are compared. Every cell is text, so ids keep their zeros."""

import csv
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from planray import PlanrayError, ToolError

Row = dict[str, Any]

_FILES = {
    "emails": "emails.csv",
    "events": "calendar_events.csv",
    "tasks": "project_tasks.csv",
    "customers": "customer_relationship_manager_data.csv",
}
_KEYS = {"emails": "email_id", "events": "event_id", "tasks": "task_id", "customers": "customer_id", "plots": "plot_id"}
_RENAMED = {"inbox/outbox": "folder", "sender/recipient": "correspondent"}
_CASE_MATTERS = ("status", "list_name", "board")


@cache
def read_rows(path: Path, columns: tuple[str, ...] | None = None) -> list[Row]:
    """The files write a line break as a backslash and an n. In `answer` that is Python's own escape."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, columns))
    except OSError as error:
        raise PlanrayError("unreadable_file", f"cannot read {path}: {error.strerror}") from None
    return [
        {
            _RENAMED.get(name, name): cell if name == "answer" else cell.replace("\\n", "\n")
            for name, cell in row.items()
        }
        for row in rows
    ]


class Table:
    """Rows by id. A row is replaced, never changed, so fresh tables can share the rows of the files."""

    def __init__(self, key: str, rows: list[Row]) -> None:
        self.key = key
        self.first = {row[key]: row for row in rows}
        self.rows = dict(self.first)
        self._last = max(map(int, self.rows), default=0)

    def get(self, id: str) -> Row:
        if id not in self.rows:
            raise ToolError(f"there is no {self.key} {id!r}")
        return self.rows[id]

    def add(self, **cells: object) -> str:
        self._last += 1
        id = f"{self._last:08}"
        self.rows[id] = {self.key: id} | {name: "" if cell is None else str(cell) for name, cell in cells.items()}
        return id

    def update(self, id: str, field: str, value: object) -> str:
        self.rows[id] = self.get(id) | {field: str(value)}
        return id

    def delete(self, id: str) -> str:
        self.get(id)
        del self.rows[id]
        return id

    def changes(self) -> Counter[str]:
        """What differs from the files, whatever the order of rows, the ids of new ones and the letter case."""
        changes: Counter[str] = Counter(f"delete {self.key} {id}" for id in self.first.keys() - self.rows.keys())
        for id, row in self.rows.items():
            if row is self.first.get(id):
                continue
            cells = self._compared(row)
            if id not in self.first:
                changes[f"add {cells}"] += 1
            else:
                before = self._compared(self.first[id])
                changes.update(
                    f"set {name} of {self.key} {id} to {cell!r}" for name, cell in cells.items() if cell != before[name]
                )
        return changes

    def _compared(self, row: Row) -> Row:
        return {name: cell if name in _CASE_MATTERS else cell.lower() for name, cell in row.items() if name != self.key}


class Tables:
    def __init__(self, folder: Path) -> None:
        self.written = {
            name: Table(key, read_rows(folder / _FILES[name]) if name in _FILES else []) for name, key in _KEYS.items()
        }
        self.visits = read_rows(folder / "analytics_data.csv")
        self.addresses = [row["address"] for row in read_rows(folder / "email_addresses.csv", ("address",))]

    def __getitem__(self, name: str) -> Table:
        return self.written[name]

    def changes(self) -> Counter[str]:
        return sum((table.changes() for table in self.written.values()), Counter())
