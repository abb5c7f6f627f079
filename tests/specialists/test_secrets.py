import json
from urllib.parse import quote, quote_plus

import pytest

from planray.contracts.settings.core import Settings
from planray.specialists.secrets import Redactor

SECRET = 'p@ss "wörd"/1'


@pytest.fixture
def redactor(monkeypatch):
    for name, value in {"KEY": f"{SECRET}\n", "SHORT": "p@ss", "WORD": "secret", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    return Redactor(Settings(secrets=["KEY", "SHORT", "WORD", "EMPTY", "NEVER_SET"]))


@pytest.mark.parametrize("quoted", [str, quote, quote_plus, lambda text: json.dumps(text)[1:-1]])
def test_a_secret_is_found_however_it_was_quoted(redactor, quoted):
    assert redactor.text(f"GET ?key={quoted(SECRET)}.") == "GET ?key=[secret KEY]."


def test_text_bytes_and_keys_are_redacted_and_the_rest_is_kept(redactor):
    value = {SECRET: [b"\xff" + SECRET.encode(), "p@ss", 1.5, None]}
    assert redactor.value(value) == {"[secret KEY]": [b"\xff[secret KEY]", "[secret SHORT]", 1.5, None]}


def test_redacting_twice_changes_nothing(redactor):
    assert redactor.text(redactor.text("a secret")) == "a [secret WORD]"
