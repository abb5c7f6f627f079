"""Writes this release's journal beside this file: python tests/release/journals/write.py"""

import multiprocessing
import os
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from shop import TOOLS, Planner, purchase

import planray


def run(id, plan=None, **options):
    planray.run(plan, id=id, tools=TOOLS, home="home", in_process=True, **options)


def crash():
    os.environ["CRASH"] = "1"
    run("interrupted", purchase("chair"))


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name(f"{planray.__version__}.db")
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run("finished", purchase("lamp"))
        run("waiting", purchase("sofa", approval=True))
        run("replanned", goal="Buy something to work at", planner=Planner())
        doomed = multiprocessing.get_context("spawn").Process(target=crash)
        doomed.start()
        doomed.join()
        with closing(sqlite3.connect("home/journal.db")) as journal:
            journal.execute("VACUUM INTO ?", [str(target)])
