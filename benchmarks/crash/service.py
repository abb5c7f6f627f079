"""The outside world of one run: a ledger that takes every write it is sent, and that can stop a call at a moment.

It is files in a folder, so it outlives any process. The peers use it too, so it needs only the standard library.
"""

import json
import os
import secrets
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

CUSTOMERS = 20
LANES = [[f"{kind}_{n}" for n in range(lane, CUSTOMERS, 4) for kind in ("refund", "email")] for lane in range(4)]
"""The job: four customers at a time, each refunded and then emailed. A write's name is also its step's."""
WRITES = [write for lane in LANES for write in lane]
LATENCY = 0.003
"""Seconds that a request takes to arrive, and its answer to come back."""
PATIENCE = 120.0

Phase = Literal["before", "after", "free"]


@dataclass(frozen=True)
class Moment:
    """When to kill: with `write` held just before or after the ledger takes it, or `delay` after it began."""

    write: str
    phase: Phase
    delay: float = 0


class Service:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.reached = self.folder / "reached"
        self.killed = self.folder / "killed"

    def arm(self, moment: Moment) -> None:
        self.folder.mkdir(parents=True)
        (self.folder / "moment").write_text(json.dumps(asdict(moment)))

    def send(self, write: str) -> str:
        """Make the write, however often it has been made, and return a receipt."""
        moment = Moment(**json.loads((self.folder / "moment").read_text()))
        phase = moment.phase if moment.write == write else None
        self._append("calls", write, what="began")
        if phase == "free":
            self.reached.touch()
        if moment.phase == "free" and write == WRITES[-1]:
            self._await_kill()  # However late the kill is, the run is unfinished.
        time.sleep(LATENCY)
        if phase == "before":
            self.reached.touch()
            self._await_kill()
        receipt = secrets.token_hex(6)
        self._append("ledger", write, receipt=receipt)
        if phase == "after":
            self.reached.touch()
            self._await_kill()
        time.sleep(LATENCY)
        self._append("calls", write, what="answered")
        return receipt

    def look_up(self, write: str) -> str | None:
        self._append("calls", write, what="looked up")
        return self.receipts().get(write)

    def ask_a_person(self, write: str) -> str | None:
        """The suite plays one who can read the ledger."""
        self._append("calls", write, what="asked about")
        return self.receipts().get(write)

    def receipts(self) -> dict[str, str]:
        return {entry["write"]: entry["receipt"] for entry in self.ledger()}

    def ledger(self) -> list[dict[str, Any]]:
        return self._read("ledger")

    def calls(self) -> list[dict[str, Any]]:
        return self._read("calls")

    def _await_kill(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while not self.killed.exists():
            if time.monotonic() > deadline:
                raise TimeoutError("the kill never came")
            time.sleep(0.005)

    def _append(self, name: str, write: str, **fields: str) -> None:
        with (self.folder / name).open("ab", buffering=0) as file:
            file.write(json.dumps({"write": write, "at": time.time(), **fields}).encode() + b"\n")
            if name == "ledger":
                os.fsync(file.fileno())

    def _read(self, name: str) -> list[dict[str, Any]]:
        path = self.folder / name
        # What follows the last line break is an entry that is still being written.
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
