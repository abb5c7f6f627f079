"""Signal URLs: each lets whoever holds it send one named signal to one run, and nothing else.

The journal has one key. A run's key is derived from that and goes to the run's executors, which sign names with it.
"""

import base64
import hmac
import json
from typing import NamedTuple

from planray.contracts.errors import PlanrayError
from planray.contracts.limits import MAX_SIGNAL_NAME


class SignalAddress(NamedTuple):
    run: str
    uid: str
    name: str


def checked_name(name: object, what: str = "name") -> str:
    """A signal's name is one part of a route's path, and so cannot hold a slash."""
    fits = isinstance(name, str) and 0 < len(name) <= MAX_SIGNAL_NAME and name.isprintable()
    if not (isinstance(name, str) and fits and (what == "id" or ("/" not in name and name.strip(".")))):
        slash = "" if what == "id" else " with no slash"
        message = f"a signal's {what} is 1 to {MAX_SIGNAL_NAME} printable characters{slash}; {name!r:.80} is not"
        raise PlanrayError("invalid_signal", message)
    return name


def key_of_run(journal_key: bytes, uid: str) -> bytes:
    return hmac.digest(journal_key, uid.encode(), "sha256")


def signal_url(server: str, run_key: bytes, address: SignalAddress) -> str:
    checked_name(address.name)
    subject = base64.urlsafe_b64encode(json.dumps(address).encode()).decode().rstrip("=")
    return f"{server.rstrip('/')}/signals/{subject}.{_signature(run_key, subject)}"


def address_in(token: str, journal_key: bytes) -> SignalAddress:
    """What the last part of a signal URL stands for. Raises `unknown_signal_url` unless this key signed it."""
    subject, _, signature = token.partition(".")
    try:
        address = SignalAddress(*map(str, json.loads(base64.urlsafe_b64decode(subject + "=="))))
        if hmac.compare_digest(signature, _signature(key_of_run(journal_key, address.uid), subject)):
            return address
    except (ValueError, TypeError, RecursionError):
        pass
    raise unknown_url()


def unknown_url() -> PlanrayError:
    return PlanrayError("unknown_signal_url", "this is not the signal URL of any run here")


def _signature(run_key: bytes, subject: str) -> str:
    return hmac.digest(run_key, subject.encode(), "sha256")[:16].hex()
