"""Holds Planray's own account of a killed run against the service's."""

from collections.abc import Iterator

from benchmarks.crash.kills import Trial
from benchmarks.crash.service import WRITES, Service
from planray import Result
from planray.contracts.events import AttemptEnded, AttemptStarted, Event, StatusChanged
from planray.contracts.results import ENDED


def listed(result: Result) -> list[str]:
    return [wait.step for wait in result.waiting if wait.kind == "outcome_unknown"]


def doubts(result: Result, events: list[Event], service: Service) -> Iterator[str]:
    """For a run that has come to rest, before anyone has resolved anything."""
    unknown, claims, receipts = listed(result), _claims(events), service.receipts()
    began = {call["write"] for call in service.calls() if call["what"] == "began"}
    returned = {event.step for event in events if isinstance(event, AttemptEnded) and event.outcome == "returned"}
    for write in WRITES:
        applied = result.steps[write].effect == "applied"
        if applied and write not in receipts:
            yield f"{write} is said to be applied, and is not in the ledger"
        if write in began and not applied and write not in unknown:
            yield f"{write} is in doubt, and is not listed"
        if write in unknown and (write not in claims or write in returned):
            yield f"{write} is listed as unknown, and has no open claim"


def ending(trial: Trial, result: Result, events: list[Event], service: Service) -> Iterator[str]:
    if not trial.succeeded:
        yield f"the run is {result.status}: {result.error}"
    yield from (f"{write} was made more than once" for write in trial.duplicated)
    yield from (f"{write} was never made" for write in trial.missing)
    if trial.lookup and trial.unknown:
        yield f"a person was asked about {', '.join(trial.unknown)}, which could be looked up"
    for write, receipt in service.receipts().items():
        if result.steps[write].output != receipt:
            yield f"the output of {write} is not the ledger's receipt"

    past = [event for event in events if event.at < trial.killed_at]
    if any(isinstance(event, StatusChanged) and event.status in ENDED for event in past):
        yield "the run had ended before the kill"
    open_claims = _claims(past) - {event.step for event in past if isinstance(event, AttemptEnded)}
    for write in trial.before + trial.after:
        if write not in open_claims:
            yield f"{write} was under way at the kill, and the journal has no open claim for it"


def recovery(trial: Trial, events: list[Event], service: Service) -> float | None:
    """Seconds from the kill until the last of the calls that it cut short reached the service again."""
    lost = {event.step: event.at for event in events if isinstance(event, AttemptEnded) and event.outcome == "lost"}
    again: dict[str, float] = {}
    for call in service.calls():
        if call["at"] > lost.get(call["write"], call["at"]):
            again.setdefault(call["write"], call["at"])
    return max(again.values()) - trial.killed_at if again else None


def _claims(events: list[Event]) -> set[str]:
    return {event.step for event in events if isinstance(event, AttemptStarted) and event.claimed}
