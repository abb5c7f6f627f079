"""A folder that paths cannot leave, with writes that are atomic, can be found after a crash, and can be undone.

A write leaves, under `.planray/`, the new content, then the old content, then a receipt, and then renames the new
content into place. So it has happened exactly when the receipt is there and the new content is not.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from typing_extensions import TypedDict

from planray.contracts.errors import NOT_APPLIED, NotApplied, PlanrayError, ToolError
from planray.runtime import disk

RECORDS = ".planray"
# Whoever can write in .git can run programs, and whoever can read it may find credentials.
_CLOSED = {RECORDS, ".git"}


# The result of `files.write`. A docstring would change the schema of its compensator, which stored runs must match.
class Written(TypedDict):
    path: str
    sha256: str
    replaced: str | None
    record: str


class Folder:
    """The folder behind the `files.*` tools. A path that leads outside it raises `ToolError`."""

    def __init__(self, root: str, max_bytes: int) -> None:
        self._root = Path(root).expanduser().resolve()
        self._max_bytes = max_bytes
        if not self._root.is_dir():
            raise PlanrayError("invalid_config", f"builtin.files.root: {self._root} is not a folder")

    def walk(self, path: str) -> Iterator[str]:
        """The files under `path`. Links to folders are not followed."""
        with _declared(path):
            top = self._locate(path)
            top.stat()
        if top.is_file():
            yield self._name(top)
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name.lower() not in _CLOSED]
            for name in names:
                file = Path(parent, name)
                if file.is_file() and self._holds(Path(os.path.realpath(file))):
                    yield self._name(file)

    def text(self, path: str) -> str:
        with _declared(path):
            file = self._locate(path)
            self._check_size(path, file.stat().st_size)
            self._check_regular(file)
            return file.read_bytes().decode("utf-8-sig")

    def write(self, path: str, content: str, key: str) -> Written:
        record = _sha256(key.encode())[:32]
        with _declared(path):
            file, data = self._locate(path), content.encode()
            self._check_size(path, len(data))
            self._check_regular(file)
            new, old, receipt = self._records(record)
            receipt.parent.mkdir(exist_ok=True)
            _store(receipt.with_name(".gitignore"), b"*\n")
            receipt.unlink(missing_ok=True)
            previous = file.read_bytes() if file.exists() else None
            _store(new, data, like=file)
            if previous is not None:
                _store(old, previous, like=file)
            replaced = None if previous is None else _sha256(previous)
            written = Written(path=self._name(file), sha256=_sha256(data), replaced=replaced, record=record)
            _store(receipt, json.dumps(written).encode())
            disk.sync(receipt.parent)
            file.parent.mkdir(parents=True, exist_ok=True)
            new.replace(file)
        disk.sync(file.parent)
        return written

    def outcome(self, key: str) -> Written | NotApplied:
        new, _, receipt = self._records(_sha256(key.encode())[:32])
        if new.exists() or not receipt.exists():
            return NOT_APPLIED
        written: Written = json.loads(receipt.read_bytes())
        return written

    def restore(self, written: Written) -> None:
        """Put back what a write replaced, unless the file has changed since."""
        with _declared(written["path"]):
            file = self._locate(written["path"])
            self._check_regular(file)
            current = _sha256(file.read_bytes()) if file.exists() else None
            if current == written["replaced"]:
                return
            if current != written["sha256"]:
                raise ToolError(
                    f"{written['path']} has changed since it was written; it is left as is", code="conflict"
                )
            _, old, _ = self._records(written["record"])
            if written["replaced"] is None:
                file.unlink()
            elif old.exists():
                old.replace(file)
            else:
                raise ToolError(f"the old content of {written['path']} is no longer in {RECORDS}", code="not_found")
        disk.sync(file.parent)

    def _records(self, record: str) -> list[Path]:
        records = self._root / RECORDS
        if records.is_symlink():
            raise ToolError(f"{RECORDS} is a link; remove it", code="out_of_bounds")
        return [records / f"{record}.{kind}" for kind in ("new", "old", "json")]

    def _locate(self, path: str) -> Path:
        real = Path(os.path.realpath(self._root / path))
        # At a loop of links `realpath` gives up, and leaves the links after it unread.
        if not self._holds(real) or str(real) != os.path.realpath(real):
            raise ToolError(f"{path!r} is outside the folder that the files tools may use", code="out_of_bounds")
        return real

    def _holds(self, real: Path) -> bool:
        return real.is_relative_to(self._root) and _CLOSED.isdisjoint(self._name(real).lower().split("/"))

    def _name(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()

    def _check_regular(self, file: Path) -> None:
        if file.exists() and not file.is_file():
            raise ToolError(f"{self._name(file)!r} is not a file", code="not_a_file")

    def _check_size(self, path: str, size: int) -> None:
        if size > self._max_bytes:
            raise ToolError(f"{path!r} is {size:,} bytes, and max_bytes is {self._max_bytes:,}", code="too_large")


@contextmanager
def _declared(path: str) -> Iterator[None]:
    """Turns file errors into `ToolError`. Use it only where a failure leaves the user's files unchanged."""
    try:
        yield
    except UnicodeError:
        raise ToolError(f"{path!r} is not UTF-8 text", code="not_text") from None
    except FileNotFoundError:
        raise ToolError(f"there is no {path!r}", code="not_found") from None
    except (OSError, ValueError) as error:
        raise ToolError(f"{path!r}: {getattr(error, 'strerror', error)}") from None


def _store(file: Path, data: bytes, like: Path | None = None) -> None:
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666), "wb") as stream:
        if like and like.exists():
            shutil.copymode(like, file)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
