import json

import pytest

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.specialists.mcp.config import servers

CLEAN = '{"mcpServers": {"a": {"command": "serve", "args": ["http://é/*x*/,]", "8080"], "env": {"DEBUG": "true"}}}}'
TYPED = """{
  // Mine.
  "globalShortcut": "",
  "mcpServers": {
    "a": {"type": "stdio", "command": "serve", "args": ["http://é/*x*/,]", 8080,], /* for "now" */
          "env": {"DEBUG": true}, "autoApprove": ["all"], "timeout": 60000, "trust_hints": true, "url": null},
    "off": {"command": "other", "disabled": true}, // later
  },
}"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **config):
        (tmp_path / "mcp.json").write_bytes(text.encode(encoding))
        return servers(Settings(mcp_file=str(tmp_path / "mcp.json"), **config))

    return read


@pytest.mark.parametrize(
    "text", [TYPED, "\ufeff" + TYPED.replace("\n", "\r\n"), CLEAN.replace("mcpServers", "servers")]
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    assert read(text) == read(CLEAN)
    assert read(text)["a"].args == ["http://é/*x*/,]", "8080"]


def test_a_table_adds_to_the_entry_in_the_file(read):
    server = read(CLEAN, mcp={"a": {"trust_hints": True}})["a"]
    assert (server.command, server.trust_hints) == ("serve", True)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, "needs a command or a url"),
        ({"command": "a", "url": "b"}, "not both"),
        ({"command": "a", "args": "-v"}, "args: Input should be a valid list"),
        ({"type": "sse", "url": "b"}, "SSE"),
        ("serve", "should hold"),
    ],
)
def test_a_faulty_entry_is_refused_with_its_cause(read, entry, cause):
    with pytest.raises(PlanrayError, match=cause):
        read(json.dumps({"mcpServers": {"a": entry}}))


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ('/* a\nb */\n{"a" 1}', "utf-8", "line 3"),
        (CLEAN, "utf-16", "not UTF-8"),
        ("[]", "utf-8", "mcpServers"),
        ('{"mcpServers": {"a": {},\n"a": {}}}', "utf-8", "line 2.*already given"),
        (f"```json\n{CLEAN}\n```", "utf-8", "code fence"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, text, encoding, cause):
    with pytest.raises(PlanrayError, match=cause):
        read(text, encoding)
