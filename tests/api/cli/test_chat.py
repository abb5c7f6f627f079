"""`planray chat`, with a scripted model."""

import io
import signal
import threading

import pytest

from support.chats import gated, obedient, said
from support.model_server import ModelServer

CHAT = "chat --tools till.py --model openai-chat:scripted --in-process --thread t"
TILL = '''
import planray

@planray.tool(risk="high")
def refund(order: int) -> str:
    """Refund an order."""
    print("from the tool")
    return f"refunded {order}"
'''


@pytest.fixture(autouse=True)
def model(desk, monkeypatch):
    desk.plan(TILL, "till.py")
    with ModelServer(obedient) as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_thread_goes_on_from_one_command_to_the_next(cli, model, monkeypatch):
    first = cli(f"{CHAT} 'Hello \x1b[2J'")
    assert (first.code, first.out) == (0, "You said: Hello \\u001b[2J\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("Two\n\nThree\n"))
    assert cli(CHAT).out == "You said: Two\nYou said: Three\n" and len(said(model.requests[-1])) == 3


def test_with_no_terminal_a_wait_is_left_with_its_commands(cli):
    waiting = cli(f"{CHAT} 'refund order=1'")
    assert (waiting.code, waiting.out) == (3, "") and "planray approve" in waiting.err
    assert "waits for an earlier message" in cli(f"{CHAT} Hello").err
    assert cli(f"{CHAT} Stop --interrupt").out == "You said: Stop\n"


def test_a_terminal_asks_for_approvals_also_those_of_an_earlier_message(cli, terminal):
    cli(f"{CHAT} 'refund order=1'")
    screen = terminal(None, CHAT)
    screen.expect("> ")
    screen.type("refund order=2")
    for order in "12":
        assert order in screen.expect("[a] approve").rpartition("order")[2].splitlines()[0]
        screen.expect("> ")
        screen.type("a")
    screen.expect("\n> ")
    screen.type("\x04")
    done = screen.finish()
    assert (done.code, done.out) == (0, '"refunded 2"\n')


def test_ctrl_c_cancels_one_message_and_a_line_typed_during_a_reply_is_the_next(cli, terminal, model):
    typed = threading.Event()
    model.script = lambda request: gated(typed, "Done") if said(request)[-1] == "Wait" else obedient(request)
    screen = terminal(None, CHAT)
    screen.expect("> ")
    screen.type("refund order=1")
    screen.expect("[a] approve")
    screen.process.send_signal(signal.SIGINT)
    screen.expect("No reply: cancelled")
    screen.type("Wait\nNext\nrefund order=2")
    typed.set()
    assert "order = 2" in screen.expect("[a] approve")
    screen.process.send_signal(signal.SIGTERM)
    assert screen.finish().out == "Done\nYou said: Next\n"
