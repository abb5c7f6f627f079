"""Runs many seeds: `python -m simulation --seeds N --start S --jobs J`, with `tests` on the path."""

import argparse
import gc
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context

from simulation import broken
from simulation.account import account
from simulation.faults import FLEET_RATES, RATES, usual_rates
from simulation.world import Simulation

SPIN = 20
"""Seconds of processor time after which a seed is taken to be in an endless loop."""
PROGRESS = 100
"""A line is printed after this many seeds."""


def _run(options, seed):
    """What happened in the seed, the processor time that it took, and its account if it failed."""
    began = time.process_time()
    sim = Simulation(seed, dict.fromkeys(options.without, 0), options.threads, options.servers, options.budgets)

    def spinning(*_):
        sim.fail(error := TimeoutError(f"the seed has used {SPIN} s of processor time"))
        raise error

    signal.signal(signal.SIGVTALRM, spinning)
    signal.setitimer(signal.ITIMER_VIRTUAL, SPIN)
    try:
        sim.run()
    except Exception as error:
        return sim.seen, time.process_time() - began, account(sim, error, options.lines, options.messages)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return sim.seen, time.process_time() - began, None


def _options():
    parser = argparse.ArgumentParser(prog="simulation", description="Check Planray's promises under seeded faults.")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to run them in")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many seeds have failed")
    parser.add_argument("--lines", type=int, default=30, help="how much of a failed seed's trace to print")
    parser.add_argument("--messages", action="store_true", help="show the actors' messages in the trace too")
    parser.add_argument("--counts", action="store_true", help="also count each kind of event, death and refusal")
    parser.add_argument("--threads", action="store_true", help="hold a conversation, in place of plans and goals")
    parser.add_argument("--servers", type=int, default=0, help="run so many servers on one database")
    parser.add_argument("--budgets", action="store_true", help="give each tenant a small budget")
    faults = RATES | FLEET_RATES
    parser.add_argument("--without", action="append", default=[], choices=faults, metavar="FAULT", help="leave it out")
    options = parser.parse_args()
    if options.jobs < 1 or options.seeds < 1:
        parser.error("--jobs and --seeds must be at least 1")
    return options


def main():
    options = _options()
    # Most of what a seed makes lives until its end, so the collector would mostly look at the same objects again.
    gc.freeze()
    gc.set_threshold(100_000)
    times, seeds = Counter(), Counter()
    began, processor, done, failed = time.monotonic(), 0, 0, 0
    with ExitStack() as exits:
        each = map
        if options.jobs > 1:
            # A process that is not forked, as from Python 3.14 on, cannot import this module to find `_run`.
            each = partial(exits.enter_context(get_context("fork").Pool(options.jobs)).imap, chunksize=10)
        for seen, seconds, failure in each(partial(_run, options), range(options.start, options.start + options.seeds)):
            times.update(seen)
            seeds.update(seen.keys())
            processor, done, failed = processor + seconds, done + 1, failed + bool(failure)
            if failure:
                print(failure, flush=True)
            if failure and failed == options.failures:
                break
            if done % PROGRESS == 0:
                print(f"{done:,} seeds so far, of which {failed:,} failed", flush=True)

    kinds = [f"fault: {kind}" for kind in usual_rates(options.servers)]
    kinds += [f"check: {promise}" for promise in broken.PROMISES]
    if options.seeds > 1 or options.counts:
        print(f"{'times':>12} {'seeds':>8}")
        for kind in kinds + sorted(times.keys() - set(kinds) if options.counts else ()):
            print(f"{times[kind]:12,} {seeds[kind]:8,}  {kind}")
    print(
        f"{done - failed:,} seeds passed and {failed:,} failed, in {time.monotonic() - began:.0f} s, "
        f"with {1000 * processor / done:.0f} ms of processor time a seed"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
