"""Tools for a licence audit of the Python packages installed beside Planray."""

import re
from collections import Counter
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from planray import ToolError, tool

UNKNOWN = "unknown"
COPYLEFT = re.compile(r"GPL|General Public|\bMPL|Mozilla|\bEPL|Eclipse|CDDL|EUPL")
PHRASES = {
    "gnu affero general public license": "AGPL",
    "gnu lesser general public license": "LGPL",
    "gnu general public license": "GPL",
    "mozilla public license": "MPL",
    "apache license": "Apache",
    "permission is hereby granted, free of charge": "MIT",
    "redistribution and use in source and binary forms": "BSD",
    "permission to use, copy, modify, and/or distribute": "ISC",
    "python software foundation license": "PSF",
}


@dataclass
class Finding:
    package: str
    version: str
    licence: str
    source: str
    """Where the licence was read."""


@tool(effect="read")
def list_packages() -> list[str]:
    """The names of the installed Python packages."""
    return sorted({package.name for package in metadata.distributions()}, key=str.lower)


@tool(effect="read")
def declared_licence(package: str) -> Finding:
    """The licence that a package declares in its metadata. Fails if it declares none."""
    fields = metadata.metadata(package)
    classifiers = [text.split(" :: ")[-1] for text in fields.get_all("Classifier", []) if text.startswith("License ::")]
    free_text = fields.get("License", "").strip()
    for source, licence in [
        ("License-Expression", fields.get("License-Expression")),
        ("classifiers", ", ".join(name for name in classifiers if name != "OSI Approved")),
        # Some packages paste the whole licence into this field, which is not a name.
        ("License", free_text if len(free_text) < 60 and free_text != "UNKNOWN" else ""),
    ]:
        if licence:
            return Finding(package, fields["Version"], licence, source)
    raise ToolError(f"{package} declares no licence in its metadata")


@tool(effect="read")
def licence_from_files(package: str) -> Finding:
    """The family of a package's licence, judged by the wording of the licence files that it ships."""
    installed = metadata.distribution(package)
    for file in installed.files or []:
        if re.match(r"licen[cs]e|copying", file.name, re.IGNORECASE) and file.parts[0].endswith("-info"):
            text = " ".join(file.read_binary().decode(errors="replace").lower().split())
            # A licence names itself before it mentions any other.
            if found := sorted((text.index(phrase), name) for phrase, name in PHRASES.items() if phrase in text):
                return Finding(package, installed.version, found[0][1], f"wording of {file.name}")
    return Finding(package, installed.version, UNKNOWN, "nothing found")


@tool(effect="idempotent")
def write_report(findings: list[Finding], path: str) -> str:
    """Write the findings as Markdown, those that need a closer look first. Returns the file's full path."""
    doubtful = [finding for finding in findings if finding.licence == UNKNOWN or COPYLEFT.search(finding.licence)]
    totals = Counter(finding.licence for finding in findings).most_common()
    lines = [
        f"# Licences of {len(findings)} installed packages",
        f"\n## Copyleft or unknown: {len(doubtful)}\n",
        *_table(doubtful),
        "\n## By licence\n",
        *(f"- {licence}: {number}" for licence, number in totals),
        "\n## All packages\n",
        *_table(findings),
    ]
    report = Path(path).resolve()
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return str(report)


def _table(findings: list[Finding]) -> list[str]:
    rows = [(finding.package, finding.version, finding.licence, finding.source) for finding in findings]
    cells = ([re.sub(r"[|<\[]", r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in rows)
    return [
        "| Package | Version | Licence | Read from |",
        "|---|---|---|---|",
        *(f"| {' | '.join(row)} |" for row in cells),
    ]
