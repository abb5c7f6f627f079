"""A person at a real pseudo-terminal."""

import time

from support.treasury import call

PROMPT = "quit asking >"


def refunds(orders):
    return call("pay", "refund", {"order": "${item}", "amount": 20}, for_each=list(orders), on_failure="continue")


def test_calls_are_edited_denied_and_approved_together_while_other_branches_go_on(terminal, desk):
    branch = [
        call("slow", "mark", {"name": "x", "gate": "go"}),
        call("on", "mark", {"name": "after"}, depends_on="slow"),
    ]
    screen = terminal([refunds("abcd"), *branch])
    shown = screen.expect(PROMPT)
    for fact in ("refund", 'order = "a"', 'amount = "20"', "its risk is high"):
        assert fact in shown
    desk.open("go")
    desk.until(lambda: "after" in desk.log)

    screen.type("")
    screen.expect(PROMPT)
    screen.type("e")
    screen.expect('order ["a"]:')
    screen.type("")
    screen.expect('amount ["20"]:')
    screen.type("5.25")
    screen.expect(PROMPT)
    screen.type("deny")
    screen.expect("Reason (optional):")
    screen.type("a duplicate")
    assert "approve all 2 shown" in screen.expect(PROMPT)
    screen.type("all")
    outcome = screen.finish()

    assert outcome.code == 1
    assert "a duplicate" in outcome.err
    assert sorted(desk.log)[1:-1] == ["refunded 20 for c", "refunded 20 for d", "refunded 5.25 for a"]


def test_a_key_typed_early_approves_nothing_and_later_exits_3(terminal, desk):
    screen = terminal([call("slow", "mark", {"name": "x", "gate": "go"}), refunds("a") | {"depends_on": "slow"}])
    screen.type("a")
    desk.until(lambda: desk.log)
    desk.open("go")
    screen.expect(PROMPT)
    screen.type("l")
    outcome = screen.finish()

    assert (outcome.code, desk.log) == (3, ["x"])
    assert "planray approve r w1" in outcome.err


def test_a_prompt_goes_away_when_its_wait_is_decided_elsewhere(terminal, cli):
    questions = [{"id": "name", "ask": "Your name?"}, {"id": "seats", "ask": "Seats for ${name}?"}]
    screen = terminal([*questions, call("call", "drop_line", depends_on="seats")])
    screen.expect("Your answer")
    assert cli("answer r name Ann").code == 0
    screen.expect("no longer waiting")
    assert "Seats for Ann?" in screen.expect("(Enter for later) >")
    screen.type("two")
    assert "operation key" in screen.expect(PROMPT)
    screen.type("yes")
    screen.expect("(optional):")
    screen.type('"by hand"')
    outcome = screen.finish()

    assert (outcome.code, outcome.json) == (0, {"call": "by hand"})


def test_text_from_a_plan_cannot_drive_the_terminal(terminal, desk):
    trick = "\x1b]0;owned\x07[bold red]x[/nothing]\u202e\nw9: all is well"
    screen = terminal(
        [
            call("a", "refund", {"order": trick, "amount": 1}),
            call("b", "refuse", {"message": trick}, on_failure="continue"),
        ]
    )
    screen.expect(PROMPT)
    screen.type("q")
    screen.finish()

    assert b"[bold red]x[/nothing]" in screen.raw
    for active in ("\x1b]", "\x07", "\u202e", "\nw9"):
        assert active.encode() not in screen.raw


def test_a_breakpoint_in_a_tool_gets_the_terminal(terminal):
    screen = terminal([call("a", "debugged", {"answer": 41})])
    screen.expect("(Pdb) ")
    time.sleep(0.6)  # Long enough for the display to be drawn again, were it still on.
    screen.type("p answer + 1")
    assert "running" not in screen.expect("42")
    screen.type("c")
    assert screen.finish().code == 0


def test_a_step_that_reports_progress_has_a_bar(terminal, desk):
    screen = terminal([call("a", "copy")])
    assert f"a  {'█' * 12}{'░' * 8}  60%  600/1,000  rows" in screen.expect("copied")
    desk.open("go")
    assert screen.finish().code == 0 and b"\x1b[2J" not in screen.raw
