"""Make work/: a new git repository that holds a copy of project/."""

import shutil
import subprocess
from pathlib import Path

work = Path(__file__).with_name("work")
shutil.rmtree(work, ignore_errors=True)
shutil.copytree(work.with_name("project"), work)
for command in (
    "init --quiet",
    "config user.name Example",
    "config user.email example@example.com",
    "add .",
    "commit --quiet --message Start",
):
    subprocess.run(["git", *command.split()], cwd=work, check=True)
