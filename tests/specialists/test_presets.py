import pytest

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Scaling, Settings
from planray.specialists.builtin import configured
from planray.specialists.presets import completed

SERVER = {"command": "server"}


def complete(**config):
    return completed(Settings.model_validate(config))


def test_shipped_specialists_start_no_executor_until_used():
    pools = complete().specialists
    assert list(pools) == ["research", "analysis", "coding", "review"]
    assert all(pool.executors == Scaling(min=0, max=1) for pool in pools.values())


def test_shipped_specialists_name_real_tools_and_only_coding_writes(tmp_path):
    (tmp_path / "empty.db").touch()
    settings = complete(
        builtin={
            "files": {"root": str(tmp_path), "write": True},
            "http": {"hosts": "localhost", "write": True},
            "sql": {"url": f"sqlite:///{tmp_path}/empty.db", "write": True},
            "python": {},
        }
    )
    effects = {tool.name: tool.spec.effect for tool in configured(settings)}
    writers = [name for name, pool in settings.specialists.items() for tool in pool.tools if effects[tool] != "read"]
    assert writers == ["coding"]


def test_an_override_keeps_the_other_fields():
    shipped = complete().specialists["review"]
    mine = complete(specialists={"review": {"model": "openai:mine", "executors": {"max": 3}}}).specialists["review"]
    assert mine == shipped.model_copy(update={"model": "openai:mine", "executors": Scaling(min=1, max=3)})


def test_completing_twice_changes_nothing():
    once = complete(mcp={"a": SERVER | {"specialist": "coding", "env": ["A_KEY"]}, "b": SERVER})
    assert completed(once) == once


def test_a_server_has_one_lasting_executor():
    pools = complete(mcp={"a": SERVER | {"specialist": "coding"}, "b": SERVER}).specialists
    assert (pools["coding"].executors, pools["mcp-b"].executors) == (1, 1)


@pytest.mark.parametrize("executors", [4, {"min": 0, "max": 1}])
def test_only_a_stateless_server_may_be_in_a_pool_that_grows_or_shrinks(executors):
    pools = {"mcp-a": {"executors": executors}}
    with pytest.raises(PlanrayError, match="stateless = true"):
        complete(mcp={"a": SERVER}, specialists=pools)
    assert complete(mcp={"a": SERVER | {"stateless": True}}, specialists=pools).specialists["mcp-a"].executors != 1


def test_variables_that_hold_secrets_are_redacted_without_being_listed():
    settings = complete(
        mcp={"a": SERVER | {"env": ["A_TOKEN", "LANG"]}},
        builtin={
            "sql": {"url": "postgresql://localhost/shop", "password_env": "SHOP"},
            "http": {"hosts": "localhost", "headers": {"localhost": {"Authorization": "Bearer ${B_KEY}"}}},
        },
    )
    assert settings.secrets == ["A_TOKEN", "B_KEY", "SHOP"]
