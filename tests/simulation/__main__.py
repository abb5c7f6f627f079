"""Runs many seeds: `python -m simulation --seeds N --start S`, with `tests` on the path."""

import argparse
import signal
import sys
import time
from collections import Counter

from simulation.account import account
from simulation.world import Simulation

SPIN = 10
"""Seconds of processor time after which a seed is taken to be in an endless loop."""


def _spinning(*_):
    raise TimeoutError(f"the seed has used {SPIN} s of processor time")


def main():
    parser = argparse.ArgumentParser(prog="simulation", description="Check Planray's promises under seeded faults.")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many seeds have failed")
    parser.add_argument("--lines", type=int, default=30, help="how much of a failed seed's trace to print")
    parser.add_argument("--messages", action="store_true", help="show the actors' messages in the trace too")
    parser.add_argument("--counts", action="store_true", help="print how often each kind of thing happened")
    options = parser.parse_args()

    signal.signal(signal.SIGVTALRM, _spinning)
    began, seen, passed, failed = time.monotonic(), Counter(), 0, 0
    for seed in range(options.start, options.start + options.seeds):
        sim = Simulation(seed)
        signal.setitimer(signal.ITIMER_VIRTUAL, SPIN)
        try:
            seen += sim.run().seen
            passed += 1
        except Exception as error:
            print(account(sim, error, options.lines, options.messages), flush=True)
            failed += 1
            if failed == options.failures:
                break
    for kind, number in sorted(seen.items()) if options.counts else ():
        print(f"{number:9,} {kind}")
    print(f"{passed:,} seeds passed and {failed:,} failed, in {time.monotonic() - began:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
