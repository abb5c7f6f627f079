import json
from decimal import Decimal

import pytest

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.limits import MAX_PLAN_BYTES
from planray.runtime.language.source import read, read_file

CLEAN = "steps:\n  - id: 订单\n    task: |\n      one\n      \ttwo\n    tools: [a, b]\n"
DATA = {"steps": [{"id": "订单", "task": "one\n\ttwo\n", "tools": ["a", "b"]}]}


def problem(text):
    with pytest.raises(InvalidPlan) as caught:
        read(text)
    return caught.value.problems[0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "# a plan\n---\n" + CLEAN + "---\n",
        CLEAN.replace("id: 订单", "id:\t订单\t# note\n\t\n\t# more").replace(", ", ",\t"),
        json.dumps(DATA),
        "\ufeff" + json.dumps(DATA, indent="\t", ensure_ascii=False).replace("\n", "\r\n"),
    ],
)
def test_file_as_people_save_it_reads_like_a_clean_one(text, tmp_path):
    path = tmp_path / "my plan.yaml"
    path.write_bytes(text.encode())
    assert read_file(path).data == DATA


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("00479", "00479"),
        ("NO", "NO"),
        ("12:30", "12:30"),
        ("2026-01-02", "2026-01-02"),
        ("1_000", "1_000"),
        ("-12", -12),
        ("0x1F", 31),
        ("1e3", 1000.0),
        ("19.90", 19.9),
        ("12345678901234567.89", Decimal("12345678901234567.89")),
        ("True", True),
        ("~", None),
        ("'5'", "5"),
        ("!!str 5", "5"),
        ("{url: http://a/b?c=1, q: why?}", {"url": "http://a/b?c=1", "q": "why?"}),
        ("x\u2028y", "x\u2028y"),
        ('{"<<": {b: 1}}', {"<<": {"b": 1}}),
        ("{!!str <<: [1]}", {"<<": [1]}),
        ("[?x=1, ? y]", ["?x=1", {"y": None}]),
        ("{n:, m:[1], k:}", {"n": None, "m": [1], "k": None}),
        ("[n:, 12:30]", [{"n": None}, "12:30"]),
        ("{?x: ?y}", {"?x": "?y"}),
        ("|\n  \tx\n  y\n", "\tx\ny\n"),
        ("|\n  \tx\nb:\t1\n", "\tx\n"),
        ('"\\ud83d\\ude00"', "😀"),
    ],
)
def test_scalar_loses_nothing(text, value):
    found = read(f"a: {text}").data["a"]
    assert (found, type(found)) == (value, type(value))


def test_anchors_and_merges_are_followed():
    source = read("a: &base {x: 1, v: 3.10}\nb: {x: 2, <<: *base}\nc: {<<: *base, x: 3}")
    assert (source.data["b"], source.data["c"]) == ({"x": 2, "v": 3.1}, {"x": 3, "v": 3.1})
    assert source.written(["b", "v"]) == "3.10"


@pytest.mark.parametrize(("text", "line"), [(CLEAN, 6), (json.dumps(DATA, indent="\t"), 8)])
def test_line_is_that_of_the_value_or_the_nearest_around_it(text, line):
    assert read(text).line(["steps", 0, "tools", 1, "absent"]) == line


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3", 3, "'a' is already given on line 1"),
        ('{"a": 1,\n\t"a": 2}', 2, "'a' is already given on line 1"),
        ("a: 1\nargs: {a: ${x}}", 2, '"${x}"'),
        ("a: ${ {'b': 1} }", 1, "quotes"),
        ("a: {{ x }}", 1, '"${name}"'),
        ("a:\n\tb: 1", 2, "indent with spaces"),
        ("a: 1\nwhen: !done", 2, "write `not`"),
        ("a: !!python/object/apply:os.getcwd []", 1, "tags are not read"),
        ("a: 1\n---\nb: 2", 3, "second document"),
        ("```yaml\na: 1\n```", 1, "code fence"),
        ("a:\xa01\nb: 2", 1, "no-break"),
        ("a: &a [*a]", 1, "alias"),
        ('a: 1\nb: "\\U00110000"', 2, "out of range"),
        ('a: 1\nb: "\\UFFFFFFFF"', 2, "out of range"),
        ("%YAML 1.3\n---\na: 1\n\t", 1, "YAML 1.2"),
        ("%YAML 1.3\n---\na: 1", 1, "YAML 1.2"),
        ("a: 1\nb: 'open\nc: 2\n", 3, "starts on line 2"),
        ("a: 1\nb: \x1b[31m", 2, "#x001b"),
        ("a: " + "[" * 100_000, 1, "nested"),
        ("[" * 100_000, None, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_text_names_the_cause_and_the_line(text, line, words):
    found = problem(text)
    assert found.line == line
    assert words in str(found)


def test_alias_bomb_is_refused():
    levels = [f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(30)]
    assert problem("\n".join(["l0: &l0 [x]", *levels])).code == "too_large"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        ("[]".encode("utf-16"), "save it as UTF-8"),
        (b'{"a": 1,\n"b": None}', "line 2: not valid JSON"),
    ],
)
def test_bad_file_names_the_cause(content, words, tmp_path):
    path = tmp_path / "plan.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(PlanrayError, match=words):
        read_file(path)


def test_oversize_file_is_refused_unparsed(tmp_path):
    with (tmp_path / "plan.yaml").open("wb") as file:
        file.truncate(100 * MAX_PLAN_BYTES)
    with pytest.raises(InvalidPlan, match="larger than 64 MB"):
        read_file(file.name)


def test_an_unknown_directive_is_ignored():
    assert read("%LATER 1\n---\na: 1").data == {"a": 1}


@pytest.mark.timeout(20)
def test_a_file_that_says_it_is_yaml_1_1_is_read_as_1_2():
    assert read("%YAML 1.1\n---\na: [?x, no]").data == {"a": ["?x", "no"]}
