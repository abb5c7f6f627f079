"""A reply's text as it is written. The model is scripted, and streams over real HTTP."""

import threading
from contextlib import aclosing

from hypothesis import given
from hypothesis import strategies as st

from planray import Home
from planray.contracts.settings.core import Settings
from planray.control import followers
from planray.runtime.messaging import listeners
from planray.specialists.secrets import Redactor
from support.chats import Screen, gated
from support.model_server import Dropped, ModelServer, calls


async def test_text_comes_before_the_reply_is_whole_and_adds_up_to_it(runtime):
    gate, screen = threading.Event(), Screen()
    with ModelServer([gated("\n Hello ", gate, "there", ".\n")]) as model:
        run = await (await runtime(config=model.config())).chat("Hi", thread="t")
        await screen.watch(run, on_text=gate.set)
    assert screen.pieces[0] == "Hello" and screen.text == (await run.result()).output == "Hello there."
    assert screen.resets == 0


async def test_a_reply_that_breaks_off_or_does_not_fit_is_taken_back(shop):
    seen, screen = threading.Semaphore(0), Screen()

    def broken():
        yield "The first"
        seen.acquire(timeout=60)
        raise Dropped

    def unfit():
        yield "no number"
        seen.acquire(timeout=60)

    run = await (await shop.open([broken(), unfit(), "42"])).chat("Hi", thread="t", returns=int)
    await screen.watch(run, on_text=seen.release)
    assert (screen.pieces[:2], screen.resets, screen.text) == (["The first", "no number"], 2, "42")


async def test_a_reader_that_comes_back_or_comes_late_ends_with_the_whole_text(shop):
    gate, screen = threading.Event(), Screen()
    run = await (await shop.open([calls(("price", {"item": "tea"})), gated("One", gate, " two")])).chat(
        "Hi", thread="t"
    )
    await screen.watch(run, stop_at_text=True)
    await screen.watch(run, on_text=gate.set)
    assert (screen.pieces[:2], screen.text) == (["One", "One"], "One two")
    assert screen.events == [event.type async for event in run.events()]
    async with Home() as home:
        assert (await Screen().watch(await home.get(run.id))).text == "One two"


async def test_a_reader_that_falls_behind_sees_no_gap(shop, monkeypatch):
    monkeypatch.setattr(listeners, "MOST_ITEMS", 1)
    gate, screen, text = threading.Event(), Screen(), " and on" * 40
    run = await (await shop.open([gated("On", gate, *text)])).chat("Hi", thread="t")
    shop.model.rate = 500
    async for item in run.stream():
        screen.show(item)
        if screen.text == "On" and not gate.is_set():
            gate.set()
            assert (await run.result()).status == "succeeded"
    assert (screen.text, screen.resets) == (f"On{text}", 0)


async def test_a_secret_split_between_pieces_is_redacted(shop, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2-swordfish")
    gate, screen = threading.Event(), Screen()
    runtime = await shop.open([gated("It is hunter2-", gate, "swordfish, hunt")], secrets=["KEY"])
    await screen.watch(await runtime.chat("Hi", thread="t"), on_text=gate.set)
    assert (screen.pieces[0], screen.text, screen.resets) == ("It is ", "It is [secret KEY], hunt", 0)


def test_redacting_piece_by_piece_is_the_same_as_redacting_the_whole(monkeypatch):
    for name, secret in {"A": "abab", "B": "ababc", "C": "c a"}.items():
        monkeypatch.setenv(name, secret)
    redactor = Redactor(Settings(secrets=["A", "B", "C"]))

    @given(st.lists(st.sampled_from(["a", "b", "ab", "aba", "c", " ", "c+", "[secret ", "A]"]), max_size=12))
    def check(pieces):
        sent = held = ""
        for piece in pieces:
            held += piece
            end = redactor.safe_length(held)
            sent, held = sent + redactor.text(held[:end]), held[end:]
        assert sent + redactor.text(held) == redactor.text("".join(pieces))

    check()


async def test_text_reaches_a_reader_with_no_timer_and_no_read_of_the_journal(shop, monkeypatch):
    monkeypatch.setattr(followers, "INTERVAL", 3600)
    gates = [threading.Event() for _ in range(3)]
    runtime = await shop.open([gated("One", gates[0], " two", gates[1], " three", gates[2])])
    runs, reads, seen = runtime._control.runs, [], []
    head = runs.head
    monkeypatch.setattr(runs, "head", lambda run: reads.append(run) or head(run))
    async with aclosing((await runtime.chat("Hi", thread="t")).stream()) as stream:
        async for item in stream:
            if item.type == "text":
                seen.append((item.text, len(reads)))
                gates[len(seen) - 1].set()
                if len(seen) == 3:
                    break
    assert seen == [(text, seen[0][1]) for text in ("One", " two", " three")]


async def test_a_follower_is_woken_by_its_own_runs_events_alone(shop, monkeypatch):
    monkeypatch.setattr(followers, "MOST_LOOKS", 10**9)
    runtime = await shop.open(["Hello", "Hello"])
    ended = await runtime.chat("Hi", thread="t")
    await ended.result()
    runs = runtime._control.runs
    quiet = runs._followers.next_read(ended.id, (await runs.head(ended.id)).events)
    other = await runtime.chat("Hi", thread="t")
    assert [event.type async for event in other.events()][-1] == "status_changed" and not quiet.done()
    await runs._followers.close()
    assert quiet.done()
