"""Who a bearer token belongs to. Only digests are kept, and every one is compared, in constant time."""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.contracts.settings.server import TOKEN_FILE, Action, Token
from planray.contracts.tools import Principal

SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Caller:
    """The holder of a token: the principal that its runs act as, and what it may ask of the server."""

    principal: Principal
    may: frozenset[Action]
    max_priority: int | None

    @property
    def name(self) -> str:
        return self.principal.name

    @property
    def tenant(self) -> str:
        return self.principal.tenant

    @property
    def confined_to(self) -> str | None:
        """Its name, if it may decide nothing, and so has no business with the waits of other principals' messages."""
        return None if self.may & {"approve", "answer", "resolve", "impersonate"} else self.name

    def require(self, action: Action) -> None:
        if action not in self.may:
            raise PlanrayError("forbidden", f"the token of {self.name} does not have the permission `{action}`")


class Tokens:
    """The configured tokens, and the home's own, which is the configured principal's and may do everything."""

    def __init__(self, home: Path, settings: Settings) -> None:
        path = home / TOKEN_FILE
        self.first = Caller(settings.principal, frozenset(get_args(Action)), None)
        self._callers = {_checked_digest(_first_token(path), str(path)): self.first}
        for name, token in settings.server.tokens.items():
            digest = _configured_digest(name, token)
            if other := self._callers.get(digest):
                raise PlanrayError("invalid_config", f"server.tokens.{name}: {other.name} has the same token")
            principal = Principal(name=name, tenant=token.tenant, permissions=token.permissions)
            self._callers[digest] = Caller(principal, frozenset(token.may), token.max_priority)

    def held_by(self, name: str, tenant: str) -> Caller | None:
        """If a configured token has the name of the home's own, it is the one found, since it may do less."""
        return next(
            (each for each in reversed(self._callers.values()) if (each.name, each.tenant) == (name, tenant)), None
        )

    def caller(self, token: str) -> Caller | None:
        given = _digest(token)
        found = [caller for digest, caller in self._callers.items() if hmac.compare_digest(digest, given)]
        return found[0] if found else None


def _first_token(path: Path) -> str:
    try:
        if not path.exists():
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(f"{secrets.token_hex(32)}\n")
                file.flush()
                os.fsync(file.fileno())
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise PlanrayError("invalid_config", f"cannot use {path}: {error.strerror}") from None


def _configured_digest(name: str, token: Token) -> str:
    if token.variable is None:
        assert token.sha256
        return token.sha256
    return _checked_digest(os.environ.get(token.variable, ""), f"server.tokens.{name}: the variable {token.variable}")


def _checked_digest(token: str, place: str) -> str:
    token = token.strip()
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise PlanrayError("invalid_config", f"{place} must hold a token of {SHORTEST_TOKEN} or more ASCII characters")
    return _digest(token)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
