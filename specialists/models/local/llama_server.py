"""The process that serves one local model: `python -m planray.specialists.models.local.llama_server SOURCE`.

It prints one line: its address when it is ready, or why it cannot serve. It ends when its standard input closes,
so it cannot outlive the runtime, even one that was killed.
"""

import os
import sys
import threading
from pathlib import Path

import gguf
import xllamacpp

from planray.contracts.errors import PlanrayError
from planray.specialists.models.local.serve import LONGEST_CONTEXT
from planray.specialists.models.local.weights import gguf_file


def start(path: Path) -> "xllamacpp.Server":
    with path.open("rb") as file:
        if int.from_bytes(file.read(4), "little") != gguf.GGUF_MAGIC:
            raise PlanrayError("unknown_model", f"{path} is not a GGUF file")
    options = xllamacpp.CommonParams()
    options.model.path = str(path)
    options.hostnames = ["127.0.0.1"]
    options.port = 0
    options.ui = False
    options.verbosity = 1
    options.n_ctx = LONGEST_CONTEXT
    options.enable_reasoning = 0
    options.sampling.temp = 0.2
    return xllamacpp.Server(options)


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main(source: str) -> None:
    watcher = threading.Thread(target=_end_with_parent, daemon=True)
    watcher.start()
    # llama.cpp logs to both streams, so the parent gets a descriptor of its own.
    with os.fdopen(os.dup(1), "w") as parent, open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            path = gguf_file(source)
            os.dup2(nowhere.fileno(), 2)
            server = start(path)
            print(f"{server.listening_address}/v1", file=parent)
        except Exception as error:
            print(" ".join(str(error).split()) or type(error).__name__, file=parent)
    watcher.join()


if __name__ == "__main__":
    main(sys.argv[1])
