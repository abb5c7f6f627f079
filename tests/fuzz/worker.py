"""Runs atheris on one target: `python -m fuzz.worker TARGET FOLDER [libFuzzer's flags]`.

A fault is written to FOLDER/findings and fuzzing goes on. Only a hang or a crash of the interpreter ends the process.
"""

import importlib
import resource
import sys
import time
import traceback
import warnings
from collections import Counter
from hashlib import sha256
from pathlib import Path
from random import Random

import atheris

from fuzz.mutation import WORK, mutate

MOST_CPU_SECONDS = 2
MOST_NEW_KILOBYTES = 200_000
ADDRESS_SPACE = 4 * 2**30
KEPT_OF_A_KIND = 25


def peak_kilobytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(name, folder, *flags):
    with atheris.instrument_imports(include=["planray", "ruamel"]):
        importlib.import_module("ruamel.yaml")
        importlib.import_module("planray.runtime.language.validator")
        importlib.import_module("planray.runtime.language.meter").MAX_EXPRESSION_WORK = WORK
    target = importlib.import_module(f"fuzz.{name}")
    kinds = Counter()

    def one_input(data):
        text, began, peak = data.decode(errors="ignore"), time.process_time(), peak_kilobytes()
        try:
            target.check(text)
            assert time.process_time() - began < MOST_CPU_SECONDS, "too slow"
            assert peak_kilobytes() - peak < MOST_NEW_KILOBYTES, "too much memory"
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            kinds[kind] += 1
            if kinds[kind] <= KEPT_OF_A_KIND:
                Path(folder, "findings", f"{kind}-{sha256(data).hexdigest()[:8]}").write_bytes(text.encode())

    def mutator(data, most, seed):
        random = Random(seed)
        if random.random() < 0.4:
            return atheris.Mutate(data, most)
        return mutate(target, data.decode(errors="ignore"), random).encode()[:most]

    for number, seed in enumerate(target.SEEDS):
        Path(folder, "corpus", f"seed-{number}").write_bytes(seed.encode())
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    atheris.Setup([name, f"{folder}/corpus", *flags], one_input, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
