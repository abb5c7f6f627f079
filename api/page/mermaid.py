"""A view's top-level drawing as a Mermaid flowchart. A label holds only letters, digits and character codes."""

from typing import Any

_STYLES = {
    "succeeded": "fill:#e3f5e8,stroke:#1a7f37",
    "failed": "fill:#fde8e8,stroke:#c4232d",
    "running": "fill:#e2eefc,stroke:#0b62d0",
    "waiting": "fill:#fdf1d3,stroke:#946200",
    "partial": "fill:#fdf1d3,stroke:#c4232d",
    "in_doubt": "fill:#fdf1d3,stroke:#c4232d",
    "not_undone": "fill:#fdf1d3,stroke:#c4232d",
    "planning": "fill:#f0e8fd,stroke:#7540d1,stroke-dasharray:6 3",
    "idle": "fill:#f3f4f6,stroke:#7a828e",
}


def mermaid(view: dict[str, Any]) -> str:
    drawing, error = view["drawings"][""], view["error"]
    lines, used = [], set()

    def node(id: str, style: str, *label: str) -> None:
        used.add(style)
        lines.append(f'{id}["{"<br>".join(map(_inert, label))}"]:::{style}')

    for number, box in enumerate(drawing["boxes"]):
        status = box["status"]
        inside = ", ".join(f"{count:,} {name}" for name, count in box["inside"].items())
        style = "planning" if box["phase"] == "planning" else status if status in _STYLES else "idle"
        node(f"s{number}", style, box["label"], box["does"], (inside or status).replace("_", " "))
    if error and error["phase"] == "planning":
        node("planner", "planning", "planning failed", error["message"][:120])
    elif not lines:
        node("planner", "idle", "no plan yet")
    lines += (f"s{edge['from']} {'==>' if edge['critical'] else '-->'} s{edge['to']}" for edge in drawing["edges"])
    lines += (f"classDef {name} {style},color:#1c2128" for name, style in _STYLES.items() if name in used)
    return "\n    ".join(["flowchart LR", *lines])


def _inert(text: str) -> str:
    return "".join(
        letter if letter.isalnum() or letter in " ,.-" else f"#{ord(letter)};" if letter.isprintable() else " "
        for letter in text
    )
