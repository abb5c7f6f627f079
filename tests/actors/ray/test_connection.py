"""The embedded cluster, as a user meets it: each test runs a program of its own."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

import planray
from planray.contracts.errors import PlanrayError
from support import probes
from support.probes import TOOLS, Desk, echoing, eventually, step

pytestmark = pytest.mark.ray

PLANRAY = Path(sys.executable).with_name("planray")
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def alive(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def program(tmp_path, source):
    (tmp_path / "program.py").write_text(textwrap.dedent(source))
    return [sys.executable, tmp_path / "program.py"]


def test_left_to_itself_the_embedded_cluster_is_quiet_and_stays_on_loopback_and_out_of_the_users_home(tmp_path):
    if not (shutil.which("strace") and shutil.which("unshare")) or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs strace, and a network namespace from which nothing can leave")
    command = program(
        tmp_path,
        """
        import planray, psutil

        @planray.tool(effect="read")
        def chatter() -> int:
            "Print."
            print("a tool's chatter", flush=True)
            return 7

        print(planray.run([{"id": "a", "tool": "chatter"}], tools=[chatter]).output, psutil.Process().children())
        """,
    )
    user, trace = tmp_path / "user", tmp_path / "trace"
    user.mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(user), "PLANRAY_HOME": str(tmp_path / "home")}
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "200", "-e", "trace=bind,connect,sendto,execve", "-o", trace]
    done = subprocess.run([*ISOLATED, *strace, *command], env=environment, capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("{'a': 7} []\n", "")
    assert list(user.iterdir()) == []
    calls = trace.read_text()
    addresses = set(re.findall(r'(bind|connect|sendto)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert {call for call, _ in addresses} >= {"bind", "connect"}
    assert {address for _, address in addresses} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "raylet/raylet" in calls
    assert not re.search(r'execve\(.*"[^" ]*dashboard/\w+\.py"', calls)


async def test_ctrl_c_lets_a_write_finish_and_neither_it_nor_kill_9_leaves_a_process(tmp_path):
    desk = Desk(tmp_path)
    plan = [step("a", "send_slowly"), step("b", "hold", depends_on="a")]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    command = [
        PLANRAY,
        "run",
        tmp_path / "plan.json",
        "--tools",
        probes.__file__,
        "--id",
        "r",
        f"--input=desk={tmp_path}",
    ]

    @contextlib.contextmanager
    def running():
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as run:
            try:
                yield run
            finally:
                run.kill()

    with running() as run:
        await desk.sees("a")
        cluster = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(1)
        desk.open("a")
        assert run.wait() == 130
    assert len(cluster) > 4
    assert alive(cluster) == []

    with running() as run:
        await desk.sees("b")
        cluster = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGKILL)
    await eventually(lambda: not alive(cluster))
    assert desk.lines() == ["a", "a done", "b"]


def test_a_runtime_whose_workers_never_register_with_ray_says_so(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif any(word.endswith('default_worker.py') for word in sys.orig_argv): os._exit(1)"
    )
    command = program(
        tmp_path,
        """
        import planray
        from planray.actors.ray import process

        process.LAUNCH_TIME = 0.2
        try:
            planray.run([{"id": "a", "output": 7}])
        except planray.PlanrayError as error:
            print(error.code, error.message)
        """,
    )
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert re.fullmatch(r"actor_failed .* Ray gave it no process within 0.2 seconds\n", done.stdout), done


def test_runtimes_share_a_cluster_and_a_later_one_gets_a_new_one(tmp_path):
    command = program(
        tmp_path,
        """
        import asyncio, os, planray, psutil

        @planray.tool(effect="read")
        def make(size: int) -> bytes:
            "Make some bytes."
            return bytes(size)

        @planray.tool(effect="read")
        def measure(data: bytes) -> int:
            "Count them."
            return len(data)

        async def job(runtime, size):
            steps = [
                {"id": "a", "tool": "make", "args": {"size": size}},
                {"id": "b", "tool": "measure", "args": {"data": "${a}"}},
            ]
            print((await (await runtime.submit(steps)).result()).output["b"], len(psutil.Process().children()))

        async def main():
            async with planray.Runtime([make, measure]) as outer:
                await job(outer, 1)
                async with planray.Runtime([make, measure]) as inner:
                    await job(inner, 2)
                await job(outer, 3)
            print(len(psutil.Process().children()))
            async with planray.Runtime([make, measure]) as later:
                await job(later, 10**7)

        before = dict(os.environ)
        asyncio.run(main())
        assert os.environ.get("RAY_AUTH_TOKEN") == before.get("RAY_AUTH_TOKEN")
        """,
    )
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.returncode) == (["1 1", "2 1", "3 1", "0", "10000000 1"], 0), done.stderr


def test_a_program_that_has_joined_a_cluster_keeps_it(ray_address, tmp_path):
    command = program(
        tmp_path,
        f"""
        import planray, psutil, ray

        @planray.tool(effect="read")
        def where() -> str:
            "The cluster's address."
            return ray.get_runtime_context().gcs_address

        ray.init({ray_address!r})
        print(planray.run([{{"id": "a", "tool": "where"}}], tools=[where]).output["a"], ray.is_initialized())
        """,
    )
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == [ray_address, "True"], done.stderr


async def test_a_wrong_address_is_refused_with_the_cause():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{not_listening.getsockname()[1]}"
        for address, cause in [
            (place, "No Ray cluster answers"),
            (f"ray://{place}", "ray job submit"),
            ("head", "HOST:PORT"),
        ]:
            async with planray.Runtime(TOOLS, address=address) as runtime:
                with pytest.raises(PlanrayError, match=cause):
                    await runtime.submit([echoing("a", 1)])
