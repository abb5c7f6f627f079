"""Past each limit the command refuses, within a cap on memory and on processor time that the kernel enforces."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import planray
from planray.contracts import limits
from planray.runtime.language import meter
from support.probes import TOOLS, echoing

MEMORY = 1536 * 2**20
"""A value is measured by packing it, which takes up to four times its size."""
SECONDS = 15

PROBES = Path(__file__).parents[1] / "support" / "probes.py"


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def run(plan, **streams):
    words = [sys.executable, "-m", "planray", "run", plan, "--in-process", "--json", "--tools", PROBES]
    return subprocess.run(words, capture_output=True, text=True, preexec_fn=capped, **streams)


def too_many_steps():
    return json.dumps([{"id": f"s{number}", "output": 1} for number in range(limits.MAX_STEPS + 1)])


def alias_bomb():
    levels = [f"  l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 30)]
    return "\n".join(["inputs:", "  l0: &l0 [a]", *levels, "steps: [{id: a, output: 1}]"])


def deep_blocks():
    levels = limits.MAX_NESTING + 1
    return '[{"id": "a", "steps": ' * levels + '[{"id": "a", "output": 1}]' + "}]" * levels


def deep_json():
    return "[" * 1_000_000


def deep_yaml():
    return "- id: a\n  output: " + "[" * 1_000_000


def long_expression():
    return json.dumps([{"id": "a", "when": "1+" * limits.MAX_EXPRESSION_LENGTH + "1", "output": 1}])


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (too_many_steps, "100,000"),
        (alias_bomb, "aliases expand to more than 2,000,000"),
        (deep_blocks, "more than 32 levels"),
        (deep_json, "more than 100 levels"),
        (deep_yaml, "more than 100 levels"),
        (long_expression, "longer than 10,000 characters"),
    ],
)
def test_a_plan_past_a_limit_is_refused_before_it_runs(plan, cause):
    refused = run("-", input=plan())
    assert (refused.returncode, refused.stdout) == (2, ""), refused.stderr[-1000:]
    assert cause in refused.stderr
    assert len(refused.stderr) < 500


def test_an_endless_plan_is_refused():
    with open("/dev/zero") as endless:
        refused = run("-", stdin=endless)
    assert refused.returncode == 2
    assert "larger than 64 MB" in refused.stderr


def test_a_step_past_a_limit_fails_alone_and_names_the_limit():
    steps = [
        {"id": "items", "for_each": f"${{range({limits.MAX_STEPS + 1})}}", "output": 1},
        {"id": "power", "output": "${9 ** 9 ** 9}"},
        {"id": "text", "output": "${'a' * 10**10}"},
        {"id": "value", "tool": "filler", "args": {"size": limits.MAX_VALUE_BYTES + 1}},
        echoing("small", 1),
    ]
    done = run("-", input=json.dumps([step | {"on_failure": "continue"} for step in steps]))
    assert done.returncode == 1, done.stderr[-1000:]
    ended = json.loads(done.stdout)["steps"]
    assert ended["small"]["output"] == 1
    for step, limit in {"items": "100,000", "power": "2,000,000", "text": "2,000,000", "value": "256 MB"}.items():
        assert limit in ended[step]["error"]["message"]


async def test_a_small_run_ends_while_another_spends_its_whole_allowance_on_every_item(monkeypatch):
    monkeypatch.setattr(meter, "MAX_EXPRESSION_WORK", 30_000)
    costly = "${[a * b for a in range(1000) for b in range(1000)]}"
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        plan = [{"id": "each", "for_each": list(range(2000)), "output": costly, "on_failure": "continue"}]
        hog = await runtime.submit(plan)
        async for event in hog.events():
            if getattr(event, "error", None):
                assert event.error.code == "expression_too_costly"
                break
        small = await runtime.submit([echoing("a", 1), echoing("b", "${a + 1}")])
        assert (await small.result()).output == {"b": 2}
        assert (await hog.status()).status == "running"
        await hog.cancel()
        assert (await hog.result()).status == "cancelled"
