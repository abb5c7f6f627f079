"""Reading metrics as Prometheus would, and steps for the tools of `watched.py`."""

from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

TOOLS = Path(__file__).with_name("watched.py")
DEPLOY = Path(__file__).parents[2] / "deploy"


def step(tool, id=None, args=None, **fields):
    return {"id": id or tool, "tool": tool, "args": args or {}, **fields}


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels. There must be one."""
        named = [sample for sample in self.samples if sample.name == f"planray_{name}"]
        values = [sample.value for sample in named if labels.items() <= sample.labels.items()]
        assert values, f"no {name} with {labels}"
        return sum(values)


async def scrape(url):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        return Scrape((await http.get(url)).raise_for_status().text)
