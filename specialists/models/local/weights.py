"""From the name of a local model to a GGUF file on disk. What is downloaded or converted once is used again offline."""

import hashlib
import re
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from filelock import FileLock

from planray.contracts.errors import PlanrayError
from planray.specialists.models.local.conversion import check_convertible, convert

_DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_PREFERRED = ("q4_k_m", "q8_0")


def gguf_file(source: str) -> Path:
    """`source` is a GGUF file, a folder of safetensors, `OWNER/REPOSITORY` or `OWNER/REPOSITORY/FILE.gguf`."""
    path = Path(source).expanduser()
    if path.exists():
        return _converted(path) if path.is_dir() else path
    repository, file = "/".join(source.split("/")[:2]), "/".join(source.split("/")[2:])
    note = _cache() / f"{hashlib.sha256(source.encode()).hexdigest()[:32]}.path"
    if note.exists() and (known := Path(note.read_text(encoding="utf-8"))).exists():
        return known
    try:
        found = _downloaded(repository, file)
    except PlanrayError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise PlanrayError("unknown_model", f"it is no file, and Hugging Face did not give it: {cause}") from None
    note.write_text(str(found), encoding="utf-8")
    return found


def chosen(files: list[str]) -> str | None:
    """The GGUF file to take from a repository: the usual 4-bit one, or else the 8-bit one, or else the first."""
    models = sorted(file for file in files if file.endswith(".gguf") and "mmproj" not in file)
    preferred = [file for kind in _PREFERRED for file in models if kind in file.lower()]
    return next(iter(preferred or models), None)


def _downloaded(repository: str, file: str) -> Path:
    info = huggingface_hub.model_info(repository)
    listed = [entry.rfilename for entry in info.siblings or []]

    def fetched(*patterns: str) -> Path:
        """The folder of this revision, with the files that match."""
        names = [name for name in listed if any(fnmatch(name, pattern) for pattern in patterns)]
        if not names:
            raise PlanrayError("unknown_model", f"{repository} has no {patterns[0]}")
        paths = [huggingface_hub.hf_hub_download(repository, name, revision=info.sha) for name in names]
        return Path(paths[0].removesuffix(names[0]))

    if file := file or chosen(listed) or "":
        return fetched(re.sub(r"-\d{5}-of-", "-*-of-", file)) / file
    check_convertible(fetched(*_DESCRIPTION))
    return _converted(fetched("model*.safetensors"))


def _converted(folder: Path) -> Path:
    check_convertible(folder)
    state = [(str(file.resolve()), file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
    target = _cache() / f"{hashlib.sha256(repr(state).encode()).hexdigest()[:32]}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            draft = target.with_suffix(".tmp")
            convert(folder, draft)
            draft.replace(target)
    return target


def _cache() -> Path:
    return huggingface_hub.cached_assets_path("planray")
