import re

import pytest

from support.treasury import call

REFUNDS = [call("pay", "refund", {"order": "${item}", "amount": 20}, for_each=["a", "b", "c"])]


def printed(outcome, start):
    return re.findall(rf"\$ (planray {start}.*)", outcome.err)


def test_the_printed_commands_take_a_waiting_run_to_its_end(cli, desk):
    desk.plan(REFUNDS)
    outcome = cli('run plan.yaml --tools desk.py --in-process --id "Ann\'s run"')
    assert (outcome.code, desk.log) == (3, [])

    approved = cli(printed(outcome, "approve")[-1])
    assert approved.code == 0 and "is ready" in approved.err and "interrupted" not in approved.err
    assert cli(*printed(outcome, "resume")).code == 0
    assert sorted(desk.log) == [f"refunded 20 for {order}" for order in "abc"]


def test_calls_are_approved_edited_and_denied_one_by_one(run, cli, desk):
    run([REFUNDS[0] | {"on_failure": "continue"}])
    assert cli("approve r pay[0]").code == 0
    assert cli("approve r pay[1] --arg amount=7.50 --arg order=007").code == 0
    assert cli("deny r pay[2] --reason 'It arrived on time'").code == 0
    outcome = cli("resume r --in-process")

    assert sorted(desk.log) == ["refunded 20 for a", "refunded 7.50 for 007"]
    assert outcome.code == 1
    assert "It arrived on time" in outcome.err


def test_a_signal_that_no_step_waits_for_is_kept_and_the_awaited_names_are_shown(run, cli):
    run([{"id": "a", "wait_for": "payment"}, {"id": "b", "wait_for": "paymnet", "depends_on": "a"}])

    assert "still waits for payment." in cli("signal r paymnet 1").err
    assert "still waits" not in cli("signal r payment 2").err
    assert cli("resume r --in-process --json").json["output"] == {"b": 1}


def test_approve_all_shows_what_it_approves(run, cli):
    run([*REFUNDS, {"id": "q", "ask": "Anything else?"}])

    assert re.findall(r'order = "(.)"', cli("approve r --all").err) == ["a", "b", "c"]
    assert [wait["kind"] for wait in cli("status r --json").json["waiting"]] == ["question"]


@pytest.mark.parametrize(
    "line",
    [
        "approve r w9",
        "approve r w1 w9",
        "approve r",
        "approve r w1 w2 --arg amount=1",
        "approve r w1 --arg amount=plenty",
        "answer r w1 yes",
        "resolve r w1 --applied",
        "resolve r w1",
        "deny nobody w1",
    ],
)
def test_a_refused_decision_exits_2_and_changes_nothing(run, cli, line):
    before = run(REFUNDS, "--json").json

    assert cli(line).code == 2
    assert cli("status r --json").json == before


def test_an_answer_takes_the_type_of_the_choice_that_it_spells(run, cli):
    outcome = run([{"id": "seats", "ask": "How many?", "choices": [1, 2]}, {"id": "name", "ask": "Name?"}])
    assert cli("answer r seats 3").code == 2
    cli(printed(outcome, "answer")[1])
    cli("answer r name 007")

    assert cli("resume r --in-process --json").json["output"] == {"seats": 2, "name": "007"}


def test_an_unknown_outcome_is_resolved_either_way(run, cli, desk):
    outcome = run([call("a", "drop_line")])
    assert outcome.code == 3
    cli(printed(outcome, "resolve")[1])
    assert cli("resume r --in-process").code == 3
    assert cli("resolve r w2 --applied --output '{\"id\": 9}'").code == 0

    assert cli("resume r --in-process --json").json["output"] == {"a": {"id": 9}}
    assert desk.log == ["dialled"] * 2


def test_a_cancelled_run_exits_4(run, cli):
    run(REFUNDS)

    assert cli("cancel r").code == 0
    assert cli("resume r --in-process").code == 4
    assert cli("status r").code == 0


def test_a_paused_run_says_so_and_resumes(run, cli):
    run([{"id": "q", "ask": "Go on?"}])
    assert cli("pause r").code == 0
    assert [summary["run"] for summary in cli("runs --status paused --json").json] == ["r"]
    cli("answer r q yes")

    assert cli("resume r --in-process").code == 0


TRIP = [call("a", "book", {"name": "hotel"}, checkpoint=True), call("b", "book", {"name": "car"}, depends_on="a")]


def test_rollback_undoes_what_came_after_a_checkpoint_with_the_runs_own_tools(run, cli, desk):
    run(TRIP)
    assert [point["step"] for point in cli("checkpoints r --json").json] == ["a"]
    assert cli("rollback r --to c --in-process").code == 2
    outcome = cli("rollback r --to a --in-process --json")

    assert (outcome.code, outcome.json["status"]) == (0, "paused")
    assert [line for line in desk.log if line.startswith("un")] == ["unbooked car"]


def test_a_fork_is_resumed_under_the_id_that_it_prints_and_books_nothing_twice(run, cli, desk):
    run(TRIP)
    fork = cli("fork r --at a").out.strip()

    assert cli(f"resume {fork} --in-process --json").json["output"] == {"b": "car"}
    assert desk.log.count("booked car") == 1


def test_prune_deletes_only_what_has_ended(run, cli, desk):
    run(REFUNDS)
    desk.plan([{"id": "a", "output": 1}])
    cli("run plan.yaml --in-process --id done")

    assert cli("prune --older-than 1d --json").json["runs"] == []
    assert cli("prune --json").json["runs"] == ["done"]
    assert [summary["run"] for summary in cli("runs --json").json] == ["r"]


def test_a_failed_run_names_retry_which_uses_the_mended_tool(run, cli, desk):
    run([call("a", "book", {"name": "x"}), call("b", "refuse", depends_on="a")])
    hint = cli("resume r --in-process").err.splitlines()[-1]
    assert hint == "  $ planray retry r --in-process"
    tools = desk.folder / "desk.py"
    tools.write_text(tools.read_text().replace("raise ToolError(message)", "return 'mended'"))
    outcome = cli(hint.removeprefix("  $ "))
    assert (outcome.code, outcome.json, desk.log) == (0, {"b": "mended"}, ["booking x", "booked x"])


def test_deny_with_skip_fails_only_that_step(run, cli, desk):
    run([call("pay", "refund", {"order": "${item}", "amount": 1}, for_each=["a", "b"])])
    assert cli("deny r pay[0] --skip").code == cli("approve r pay[1]").code == 0
    assert cli("resume r --in-process --json").json["status"] == "partial"
    assert desk.log == ["refunded 1 for b"]
