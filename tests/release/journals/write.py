"""Writes this release's journal beside this file: python tests/release/journals/write.py"""

import asyncio
import multiprocessing
import os
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import desk
from shop import TOOLS, Planner, purchase

import planray


def run(id, plan=None, **options):
    planray.run(plan, id=id, tools=TOOLS, home="home", in_process=True, **options)


def at_desk(work):
    async def main():
        async with planray.Runtime(desk.TOOLS, model=desk.MODEL, home="home", in_process=True) as runtime:
            await work(runtime)

    asyncio.run(main())


async def count(runtime):
    await (await runtime.submit(desk.COUNTING, id="counting")).result()


async def first_message(runtime):
    await (await runtime.chat("Post the lamp", thread="t", id="first")).result()


async def second_message(runtime):
    await (await runtime.resume("first")).result()
    await (await runtime.chat("Try again", thread="t", id="second", busy="interrupt")).result()


async def wait(runtime):
    waiting = await runtime.submit(desk.WAITING, id="signalled")
    await waiting.signal("sent", "early", id="once")
    while len((await waiting.status()).waiting) < 2:
        await asyncio.sleep(0.01)


def crash(work, *args):
    """Do the work in a process that a tool ends."""
    os.environ["CRASH"] = "1"
    doomed = multiprocessing.get_context("spawn").Process(target=work, args=args)
    doomed.start()
    del os.environ["CRASH"]
    doomed.join()


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name(f"{planray.__version__}.db")
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run("finished", purchase("lamp"))
        run("waiting", purchase("sofa", approval=True))
        run("replanned", goal="Buy something to work at", planner=Planner())
        crash(run, "interrupted", purchase("chair"))
        crash(at_desk, count)
        crash(at_desk, first_message)
        at_desk(second_message)
        at_desk(wait)
        with closing(sqlite3.connect("home/journal.db")) as journal:
            journal.execute("VACUUM INTO ?", [str(target)])
