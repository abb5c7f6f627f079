"""Keeps the values of the configured environment variables out of all that leaves an executor."""

import json
import os
import re
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from planray.contracts.errors import PlanrayError
from planray.contracts.files import File
from planray.contracts.settings.core import Settings
from planray.contracts.tables import uncompressed
from planray.contracts.values import Table, tables_in

DATABASE = "PLANRAY_DATABASE"


def with_passwords(settings: Settings, database: str | None) -> Settings:
    """`settings`, with the password of the database at this URL among its secrets."""
    if not database:
        return settings
    written = [*re.findall(r"^\w+://[^:@/]*:([^@/]+)@", database), *re.findall(r"[?&]password=([^&]+)", database)]
    settings = settings.model_copy()
    settings._passwords = tuple(filter(None, [*written, *map(unquote, written), os.environ.get("PGPASSWORD")]))
    return settings


class Redactor:
    """Replaces a secret, as it is or as a URL, JSON or `repr` would quote it, with `[secret NAME]`."""

    def __init__(self, settings: Settings) -> None:
        self._labels = {
            form: f"[secret {name}]"
            for name in settings.secrets
            if (secret := os.environ.get(name, "").strip())
            for form in _forms(secret)
        }
        for password in settings._passwords:
            # A password such as `postgres` is a word that results have for other reasons, and they must stay whole.
            is_word = len(password) < 8 or (len(password) < 12 and password.isalpha())
            for place in (":{}@", "password={}", "PGPASSWORD={}") if is_word else ("{}",):
                self._labels |= {place.format(form): place.format(f"[secret {DATABASE}]") for form in _forms(password)}
        # Text may be redacted twice, and a secret may occur inside a label. Map each label to itself to keep it whole.
        self._labels |= {label: label for label in self._labels.values()}
        longest_first = "|".join(map(re.escape, sorted(self._labels, key=len, reverse=True)))
        self._in_text = re.compile(longest_first)
        self._in_bytes = re.compile(os.fsencode(longest_first))

    @property
    def has_secrets(self) -> bool:
        return bool(self._labels)

    def text(self, text: str) -> str:
        return self._in_text.sub(lambda found: self._labels[found[0]], text) if self._labels else text

    def safe_length(self, text: str) -> int:
        """How much of a text that is still being written can be redacted now, whatever comes after it."""
        end = len(text)
        for form in self._labels:
            starts = range(max(len(text) - len(form) + 1, 0), end)
            end = next((start for start in starts if form.startswith(text[start:])), end)
        matches = self._in_text.finditer(text) if self._labels else ()
        return next((found.start() for found in matches if found.start() < end < found.end()), end)

    def value(self, value: Any) -> Any:
        """Plain data with its text, bytes and keys redacted."""
        if not self._labels:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bytes):
            return self._in_bytes.sub(lambda found: self._labels[os.fsdecode(found[0])].encode(), value)
        if isinstance(value, File):
            return File(self.value(value.data), value.media_type, self.value(value.name))
        if isinstance(value, Table):
            return Table(value.kind, value.data, self.value(value.description))
        if isinstance(value, dict):
            return {self.value(key): self.value(member) for key, member in value.items()}
        return [self.value(member) for member in value] if isinstance(value, list) else value

    def output(self, value: Any) -> Any:
        """As `value`, for what a tool has made. A table cannot be edited, so one that holds a secret is refused."""
        for table in tables_in(value) if self._labels else ():
            data = uncompressed(table)
            for form, label in self._labels.items():
                spellings = (os.fsencode(form), form.encode("utf-32-le", "surrogatepass"))  # The second is numpy's.
                if form != label and any(spelling in data for spelling in spellings):
                    raise PlanrayError("secret_in_table", f"{table.kind} holds the value of {label}; leave that out")
        return self.value(value)


def _forms(secret: str) -> set[str]:
    raw = os.fsencode(secret)
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
