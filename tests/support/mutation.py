"""Changes shipped code for one test, to show that a check would notice."""

import inspect
import textwrap
from types import CodeType

from planray.actors.orchestrator import Orchestrator


def mutate(monkeypatch, function, old, new):
    """Replace `old`, which must stand once in the function's source. This reaches every module that imported it."""
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{function.__qualname__} has {old!r} {source.count(old)} times"
    module = compile(source.replace(old, new), function.__code__.co_filename, "exec")
    (code,) = (one for one in module.co_consts if isinstance(one, CodeType) and one.co_name == function.__name__)
    monkeypatch.setattr(function, "__code__", code)


def send_grants_before_their_commit(monkeypatch):
    hasty = "[self._mailbox.send(to, one) for to, one in ready.messages if type(one).__name__ == 'Grant']"
    mutate(monkeypatch, Orchestrator._commit, "await journal.commit(ready)", f"{hasty}; await journal.commit(ready)")
