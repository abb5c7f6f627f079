import math

import pytest

import planray
from planray import tool
from planray.actors.executor import Executor
from planray.actors.hosting import host as host_module
from planray.actors.hosting.executor_locks import ExecutorLock, RemoteExecutor
from planray.actors.hosting.lease import Lease, lease_length
from planray.contracts.protocol import Claim, Finished, Grant
from planray.contracts.settings.core import Settings
from planray.specialists.tools.registry import Toolbox
from support.probes import TOOLS, eventually
from support.worker_harness import WorkerHarness


class Clock:
    now = 0

    def __call__(self):
        return self.now


def test_a_renewal_that_was_held_up_counts_from_before_it_was_sent():
    clock = Clock()
    lease = Lease(10, clock)
    clock.now = 2
    since = lease.renew(None)
    clock.now = 9
    lease.renew(since)
    assert lease.left == 3


def test_a_lease_that_has_run_out_is_not_revived():
    clock = Clock()
    lease = Lease(10, clock)
    clock.now = 10
    lease.renew(9)
    assert lease.left == 0


@pytest.mark.parametrize(("chosen", "length"), [(None, 120), ("5m", 300), ("never", math.inf)])
def test_the_bound_is_the_operators_or_else_twice_the_stall(chosen, length):
    assert lease_length(Settings(server={"assume_stopped_after": chosen})) == length


async def test_a_grant_that_arrives_after_the_lease_has_run_out_begins_no_write():
    paid, clock = [], Clock()

    @tool
    def pay() -> None:
        paid.append(clock.now)

    tools = Toolbox([pay], Settings()).pool_tools("default")
    harness = WorkerHarness(lambda mailbox: Executor(mailbox, Settings(), tools, True, Lease(10, clock)))
    await harness.new_generation()
    outcomes = []
    for granted_at in (9, 10):
        ticket = harness.attempt("pay", claim=True)
        await harness.next(Claim)
        clock.now = granted_at
        harness.send(Grant(ticket=ticket))
        outcomes.append((await harness.next(Finished)).outcome)
    await harness.close()
    assert (paid, outcomes) == ([9], ["returned", "transient"])


@pytest.mark.parametrize("chosen", [None, 1])
async def test_an_executor_of_another_cluster_has_a_bound_only_if_one_is_set_and_its_lease_is_ending(
    home, monkeypatch, chosen
):
    monkeypatch.setattr(host_module, "CONFIRM_TIME", 0.3)
    leases = {"short": 1, "long": 3600, "none": math.inf, "renewed": 1}
    for address, lease in leases.items():
        ExecutorLock(home, address).note_remote(RemoteExecutor("another", lease))
    async with planray.Runtime(TOOLS, in_process=True, config={"server": {"assume_stopped_after": chosen}}) as runtime:
        await runtime.scale("default", 1)
        with ExecutorLock(home, "renewed").hold():
            assert await runtime._host.confirm_dead(set(leases)) == set(leases)
        expected = dict.fromkeys(leases, "unbounded")
        if chosen:
            expected |= {"short": "assumed_stopped", "long": "within_bound"}
        await eventually(lambda: runtime._host._mailbox.roster.unproven == expected, seconds=10)


def test_the_file_that_the_first_release_wrote_names_a_cluster(home):
    (home / "executors").mkdir(parents=True)
    (home / "executors" / "far.remote").write_text("session_1")
    assert ExecutorLock(home, "far").remote() == RemoteExecutor("session_1")
