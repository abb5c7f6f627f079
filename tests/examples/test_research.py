"""The model is scripted: it searches, then cites what the search found. The tools and the runtime are real."""

import json
from pathlib import Path

import pytest

import planray
from support.model_server import MODEL, ModelServer, calls

EXAMPLE = Path(__file__).parents[2] / "examples" / "research"


def researcher(request):
    if not request.results:
        search = next(name for name in request.tools if name.endswith("search"))
        return calls((search, {"text": "expired" if "March?" in request.text else "Open:"}))
    found, _ = json.JSONDecoder().raw_decode(request.results[0], request.results[0].index("{"))
    sources = [{"path": match["path"], "quote": match["text"]} for match in found["matches"]]
    return {"answer": "See the sources.", "sources": sources}


@pytest.fixture
def research(monkeypatch):
    def research(script):
        with ModelServer(script) as model:
            for name, value in model.environment().items():
                monkeypatch.setenv(name, value)
            return planray.run(EXAMPLE / "plan.yaml", config=EXAMPLE / "planray.toml", model=MODEL, in_process=True)

    return research


def test_each_answer_cites_the_documents_that_support_it(research):
    result = research(researcher)
    assert result.status == "succeeded", result.error
    assert [[source["path"] for source in finding["sources"]] for finding in result.output] == [
        ["2025-03-checkout.md"],
        ["2025-03-checkout.md", "2025-09-emails.md"],
    ]


def test_an_answer_with_a_made_up_quote_is_dropped(research):
    invented = {"answer": "A flood.", "sources": [{"path": "2025-03-checkout.md", "quote": "The basement flooded."}]}
    result = research(lambda request: invented if "March?" in request.text else researcher(request))
    assert result.status == "partial"
    assert [finding and finding["question"] for finding in result.output] == [
        None,
        "Which follow-up work is still open?",
    ]
