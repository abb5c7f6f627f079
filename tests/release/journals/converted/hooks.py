"""Writes whose arguments release 0.1 could not turn into plain data. Run with that release, it writes 0.1.0.db."""

import asyncio
import os
import sqlite3
import tempfile
from contextlib import chdir, closing
from datetime import time
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import BaseModel, HttpUrl

import planray

SENT = []
NINE = time(9, tzinfo=ZoneInfo("Europe/Paris"))


class Hook(BaseModel):
    url: HttpUrl
    tries: int = 3


@planray.tool
def notify(url: HttpUrl, count: int) -> None:
    SENT.append(str(url))


@planray.tool
def register(hook: Hook, share: Fraction = Fraction(1, 3)) -> None:
    SENT.append(str(hook.url))


@planray.tool
def remind(at: time = NINE) -> None:
    SENT.append(str(at))


TOOLS = [notify, register, remind]


def plan(suffix=""):
    def notifying(id, **more):
        return {"id": id + suffix, "tool": "notify", "args": {"url": f"https://{id}.example", "count": "1"}, **more}

    return [
        notifying("made"),
        {"id": f"register{suffix}", "tool": "register", "args": {"hook": {"url": "https://hook.example"}}},
        {"id": f"remind{suffix}", "tool": "remind"},
        notifying("denied", approval=not suffix, on_failure="continue"),
        notifying("asked", approval=True) | {"id": "asked"},
    ]


async def write():
    async with planray.Runtime(TOOLS, home="home", in_process=True) as runtime:
        run = await runtime.submit(plan(), id="r")
        await run.result()
        await run.deny("denied")
        await run.result()


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name(f"{planray.__version__}.db")
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        asyncio.run(write())
        with closing(sqlite3.connect("home/journal.db")) as journal:
            journal.execute("VACUUM INTO ?", [str(target)])
