from planray.contracts.protocol import Load
from planray.contracts.settings.core import Specialist
from planray.runtime.scheduling.autoscale import PoolSize


def pool(executors):
    return PoolSize(Specialist(executors=executors, concurrency=10))


def wanted(size, now=0, **load):
    size.update(Load(**load), now)
    return size.wanted


def test_a_pool_grows_at_once_to_fit_its_work_but_not_past_its_maximum():
    size = pool({"min": 1, "max": 4})
    assert wanted(size, running=10, queued=15, ready=15) == 3
    assert wanted(size, running=30, queued=500, ready=500) == 4


def test_work_that_a_limit_holds_back_starts_one_executor_and_no_more():
    size = pool({"min": 0, "max": 4})
    assert wanted(size) == 0
    assert wanted(size, queued=500, ready=0) == 1


def test_a_pool_shrinks_to_the_most_that_it_needed_while_it_waited():
    size = pool({"min": 0, "max": 4, "idle": 10})
    wanted(size, running=40)
    assert wanted(size, now=1) == wanted(size, now=5, running=20) == wanted(size, now=10) == 4
    assert wanted(size, now=size.shrink_at) == 2
    assert wanted(size, now=size.shrink_at) == 0
    assert size.shrink_at is None


def test_a_size_set_by_command_holds_whatever_the_load():
    size = pool({"min": 1, "max": 8})
    size.fix(2)
    assert wanted(size, running=20, queued=500, ready=500) == wanted(size, now=1000) == 2


def test_a_pool_scaled_to_nothing_still_serves_work_that_comes():
    size = pool(3)
    size.fix(0)
    assert wanted(size) == 0
    assert wanted(size, queued=500, ready=500) == 1
