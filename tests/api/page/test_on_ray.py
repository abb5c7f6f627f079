"""Two approvers in Chromium, and `planray serve` on Ray as a process that is killed. The model is scripted."""

import hashlib
import json

import pytest
from playwright.async_api import expect

from support import refunds as shop
from support.browser import button, card
from support.model_server import MODEL, ModelServer
from support.servers import ServerProcess, token_of

pytestmark = [pytest.mark.ray, pytest.mark.asyncio(loop_scope="module")]


def config(model):
    lines = [f'[models]\nplanner = "{MODEL}"\n[model."{MODEL}"]\nbase_url = "{model.url}"']
    for name in ("ann", "bob"):
        digest = hashlib.sha256(token_of(name).encode()).hexdigest()
        lines.append(f'[server.tokens.{name}]\nsha256 = "{digest}"\nmay = ["read", "submit", "approve"]')
    return "\n".join(lines)


async def test_a_goal_is_reviewed_and_its_refunds_are_approved_through_kill_9(visit, desk, tmp_path, ray_address):
    def refund(order, amount):
        return {"id": order, "tool": "refund", "args": {"desk": "${inputs.desk}", "order": order, "amount": amount}}

    def serve(name, port):
        flags = ["--port", port, "--address", ray_address, "--tools", shop.__file__]
        return ServerProcess(tmp_path / f"{name}.log", "serve", *flags, cwd=tmp_path)

    greedy, fair = [refund("o1", "4900.00")], [refund("o1", "150.00"), refund("o2", "7.50"), refund("o3", "3.00")]
    with ModelServer([{"steps": greedy}, {"steps": fair}]) as model:
        (tmp_path / "planray.toml").write_text(config(model))
        with serve("first", 0) as server:
            ann, bob = [await visit(f"{server.url}/#token={token_of(name)}") for name in ("ann", "bob")]
            await bob.get_by_role("link", name="Inbox").click()
            await button(ann, "New run…").click()
            await ann.get_by_role("textbox", name="Goal").fill("Refund the late orders")
            await ann.get_by_label("Inputs").fill(json.dumps(desk.inputs))
            await button(ann, "Start").click()
            await expect(card(bob, "needs review")).to_contain_text("4900.00")
            await bob.get_by_label("Reason").fill("far too much")
            await bob.keyboard.press("Enter")
            await button(card(ann, "needs review").filter(has_text="7.50"), "Approve").click()
            await expect(card(ann, "o1")).to_be_visible()
            await button(card(bob, "o1"), "Approve").dblclick()
            await expect(card(ann, "o1")).to_contain_text("The call succeeded")
            await card(bob, "o2").get_by_label("amount").fill("7.25")
            await expect(card(bob, "o3")).to_be_visible()
            server.process.kill()
        assert "far too much" in model.requests[1].text

        await button(bob, "Approve as edited").click()
        await expect(card(bob, "o2")).to_contain_text("The server does not answer")
        with serve("second", server.port):
            await button(bob, "Approve as edited").click()
            await button(card(ann, "o3"), "Approve").click()
            await expect(ann.locator("h1")).to_contain_text("succeeded")
            await expect(card(bob, "o3")).to_contain_text("Approved by ann")
    assert sorted(desk.lines()) == ["o1 150.00", "o2 7.25", "o3 3.00"]
