"""The tests marked `model` download a 135M-parameter model: it proves the wire, not the quality of plans."""

import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

import planray
from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.specialists.models.local.serve import serve_local_models
from planray.specialists.models.local.weights import chosen, gguf_file
from planray.specialists.tools.tool import tool

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOCAL = f"local:{TINY}"


@tool(effect="read")
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Rain in {city}"


@tool(effect="read")
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


@tool(effect="read")
def stock(product: str) -> int:
    """How many of a product are in stock."""
    return {"apples": 12}.get(product.lower(), 0)


def servers():
    return [child for child in psutil.Process().children() if "llama_server" in " ".join(child.cmdline())]


async def test_nothing_is_served_for_hosted_or_replayed_models():
    settings = Settings(models={"planner": "openai:gpt-5", "executor": "replay:replies:local:"})
    async with serve_local_models(settings) as served:
        assert served == settings and not servers()


async def test_a_file_that_is_not_a_model_is_named(tmp_path):
    (tmp_path / "notes.gguf").write_text("notes")
    with pytest.raises(PlanrayError, match=r"notes\.gguf is not a GGUF file"):
        async with serve_local_models(Settings(models={"planner": f"local:{tmp_path}/notes.gguf"})):
            pass
    assert not servers()


def test_another_architecture_is_refused_with_the_cure(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(PlanrayError, match="gpt2, not llama; name a GGUF"):
        gguf_file(str(tmp_path))


def test_the_four_bit_file_of_a_repository_is_preferred():
    assert (
        chosen(["README.md", "m-F16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf", "a-mmproj-Q4_K_M.gguf"]) == "m-Q4_K_M.gguf"
    )
    assert chosen(["model.safetensors"]) is None


@pytest.mark.model
@pytest.mark.timeout(900)
@pytest.mark.parametrize("simple", [True, False])
async def test_a_real_model_plans_one_call_goals_or_fails_clearly(simple):
    goals = {
        "Tell me the weather in Lima.": "Rain in Lima",
        "Multiply 6 by 7.": 42,
        "How many apples are in stock?": 12,
    }
    options = {"max_tokens": 200, "simple_plans": simple}
    config = {"model": {LOCAL: options}, "planning": {"repairs": 1, "memory": False}, "replan": {"max": 0}}
    right = 0
    async with planray.Runtime([weather, multiply, stock], model=LOCAL, config=config, in_process=True) as runtime:
        for goal, answer in goals.items():
            result = await (await runtime.submit(goal=goal)).result()
            assert result.usage.tokens > 0 and result.usage.cost == 0
            if result.status == "succeeded":
                right += answer in [step.output for step in result.steps.values()]
            else:
                assert result.waiting or (result.error.message and "Traceback" not in result.error.message)
    assert right >= 1
    assert not servers()


@pytest.mark.model
@pytest.mark.timeout(900)
async def test_one_server_on_loopback_takes_every_role(tmp_path):
    model = f"local:{gguf_file(TINY)}"
    recorded = f"record:{tmp_path}:{model}"
    settings = Settings(models={"planner": model, "executor": recorded}, specialists={"research": {"model": model}})
    async with serve_local_models(settings) as served:
        (server,) = servers()
        listening = [tuple(link.laddr) for link in server.net_connections() if link.status == "LISTEN"]
        assert listening == [("127.0.0.1", urlsplit(served.model[model].base_url).port)]
        assert served.model[recorded].base_url == served.model[model].base_url
    assert not server.is_running()


@pytest.mark.model
@pytest.mark.timeout(900)
def test_a_model_that_was_used_once_is_served_offline_until_its_owner_goes():
    gguf_file(TINY)
    command = [sys.executable, "-m", "planray.specialists.models.local.llama_server", TINY]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=offline) as server:
        assert server.stdout.readline().startswith(b"http://127.0.0.1:")
        server.stdin.close()
        assert server.wait(60) == 0
