from pathlib import Path

import pytest

from planray.config import default_home, load_settings
from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Scaling, Settings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="planray.toml"):
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def refusal(*arguments):
    with pytest.raises(PlanrayError) as refused:
        load_settings(*arguments)
    assert refused.value.code == "invalid_config"
    return refused.value.message


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    written('[models]\nplanner = "file:a"\nexecutor = "file:b"')
    assert load_settings().models.planner == "file:a"
    monkeypatch.setenv("PLANRAY_MODEL", "variable:a")
    assert load_settings().models.planner == "variable:a"
    models = load_settings(model="flag:a").models
    assert (models.planner, models.executor) == ("flag:a", "file:b")


def test_a_nested_variable_changes_one_key_of_a_table(monkeypatch):
    written("[budget]\ntokens = 5\ntool_calls = 1\n[specialists.Billing]\nconcurrency = 2")
    monkeypatch.setenv("PLANRAY_BUDGET__TOOL_CALLS", "7")
    monkeypatch.setenv("PLANRAY_PLANNING__MEMORY", "false")
    monkeypatch.setenv("PLANRAY_SPECIALISTS__BILLING__EXECUTORS", '{"max": 3}')
    settings = load_settings()
    assert settings.budget.limits() == {"tool_calls": 7, "tokens": 5}
    assert not settings.planning.memory
    billing = settings.specialists["Billing"]
    assert (billing.executors, billing.concurrency) == (Scaling(max=3), 2)


def test_the_clients_variables_and_other_programs_are_not_settings(monkeypatch):
    for name in ("SERVER", "TOKEN", "ADDRESS", "DATA", "SERVICE_HOST", "PORT", "SERVER_SERVICE_PORT"):
        monkeypatch.setenv(f"PLANRAY_{name}", "http://127.0.0.1:1")
    assert load_settings() == Settings()


def test_the_file_is_the_one_given_then_the_variables_then_the_folders(monkeypatch):
    written("concurrency = 1")
    monkeypatch.setenv("PLANRAY_CONFIG", str(written("concurrency = 2", "other.toml")))
    assert load_settings().concurrency == 2
    assert load_settings(written("concurrency = 3", "given.toml")).concurrency == 3
    assert load_settings({"concurrency": 4}).concurrency == 4


def test_a_file_saved_on_windows_reads_as_a_clean_one():
    text = '[specialists."账单"]\nexecutors = 2\n\n[[policy]]\ntool = "refund"\nrisk = "HIGH"\naction = "Allow"\n'
    clean = load_settings(written(text))
    Path("planray.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_settings() == clean
    assert clean.policy[0].risk == ["high"]


def test_relative_paths_are_read_from_the_files_folder():
    path = written(
        'tools = ["tools.py", "shop.tools"]\nmcp_file = "mcp.json"\n[mcp.git]\ncommand = "mcp-server-git"\n'
        '[builtin]\nfiles = {root = "data"}\nsql = {url = "sqlite:///shop.db"}',
        "my project/planray.toml",
    )
    settings, folder = load_settings(path), path.parent
    assert settings.tools == [str(folder / "tools.py"), "shop.tools"]
    assert settings.mcp_file == str(folder / "mcp.json")
    assert settings.mcp["git"].cwd == str(folder)
    assert settings.builtin.files.root == str(folder / "data")
    assert settings.builtin.sql.url == f"sqlite:///{folder}/shop.db"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[budjet]\ntokens = 1", "budjet: unknown key (did you mean budget?)"),
        ("[budget]\ntoolcalls = 1", "budget.toolcalls: unknown key (did you mean tool_calls?)"),
        ("[budget]\nzzz = 1", "budget.zzz: unknown key (known: tool_calls, model_calls, tokens, cost, time)"),
        ("[specialists.a]\nexecutor = 1", "specialists.a.executor: unknown key (did you mean executors?)"),
        (
            "[specialists.a]\nexecutors = {max = 2, mim = 1}",
            "specialists.a.executors.mim: unknown key (did you mean min?)",
        ),
        ("[specialists.a]\nexecutors = 0", "specialists.a.executors: expected greater than 0"),
        ('[[policy]]\naction = "allow"\ntol = "a"', "policy[0].tol: unknown key (did you mean tool?)"),
        ('[[policy]]\naction = "permit"', "policy[0].action: expected 'allow', 'deny' or 'approve'"),
        ('[[policy]]\ntool = "a"', "policy[0].action: is required"),
        ('[builtin.files]\nroot = "."\nwrit = true', "builtin.files.writ: unknown key (did you mean write?)"),
        ('stall = "soon"', "stall: expected seconds"),
        ('model = "openai:x"', "model: expected a table; the planner's model is `planner` under [models]"),
        ("mcp = 3", "mcp: expected a table"),
    ],
)
def test_a_mistake_names_the_file_and_its_key(text, complaint):
    path = written(text)
    message = refusal()
    assert message.startswith(f"{path}: {complaint}")
    assert "\n" not in message


def test_all_mistakes_are_reported_together_each_with_its_source(monkeypatch):
    path = written("concurency = 1")
    monkeypatch.setenv("PLANRAY_BUDGET__TOKEN", "5")
    assert set(refusal().splitlines()) == {
        f"{path}: concurency: unknown key (did you mean concurrency?)",
        "PLANRAY_BUDGET__TOKEN: budget.token: unknown key (did you mean tokens?)",
    }


@pytest.mark.parametrize(("slip", "meant"), [("MODLE", "MODEL"), ("BUDGET_COST", "BUDGET__COST")])
def test_a_variable_that_is_nearly_a_setting_is_refused(monkeypatch, slip, meant):
    monkeypatch.setenv(f"PLANRAY_{slip}", "1")
    assert f"did you mean PLANRAY_{meant}?" in refusal()


@pytest.mark.parametrize("name", ["TENANT", "PLAN", "SCHEDULE", "OPENAI"])
def test_a_variable_that_release_0_1_ignored_is_still_ignored(monkeypatch, name):
    clean = load_settings()
    monkeypatch.setenv(f"PLANRAY_{name}", "acme")
    assert load_settings() == clean


@pytest.mark.parametrize(
    ("when", "complaint"), [("args.amount = 100", "compare with =="), ("amount > 100", "write args.amount")]
)
def test_a_policy_condition_that_could_never_be_evaluated_is_refused(when, complaint):
    message = refusal({"policy": [{"action": "allow"}, {"action": "deny", "when": when}]})
    assert message.startswith("policy[1].when: ")
    assert complaint in message


def test_an_unreadable_file_names_the_cause():
    assert "No such file" in refusal("absent.toml")
    assert "line 2" in refusal(written("stall = 1\nstall = 2"))
    Path("planray.toml").write_text("stall = 1", encoding="utf-16")
    assert "save it as UTF-8" in refusal()


def test_the_default_home_is_never_the_working_directory(monkeypatch, home):
    assert default_home() == home
    monkeypatch.delenv("PLANRAY_HOME")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert default_home().is_relative_to(Path.home())
