"""Guards for the whole suite: Ray stays on loopback, and nothing touches the user's home or providers."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support.cluster import ray_address  # noqa: F401
from support.postgres import database, postgres  # noqa: F401

QUICK_ON_RAY = {"test_runs.py", "test_licences.py", "test_sales.py"}
"""The files whose tests on Ray are part of `make test`."""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--on-postgresql", action="store_true", help="give each test's runtimes a database of their own")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Besides those that say so, a test is slow if it needs PostgreSQL or a browser, and mostly if it needs Ray."""
    for item in items:
        on_ray = item.get_closest_marker("ray") and item.path.name not in QUICK_ON_RAY
        if on_ray or {"postgres", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    scratch = Path(tempfile.mkdtemp(prefix="planray-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    # Ray asks cloud metadata addresses which cloud it is on, unless this file exists.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    providers = (
        () if os.environ.get("LIVE_MODEL") else ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "OLLAMA_")
    )
    for name in list(os.environ):
        if name.startswith((*providers, "OTEL_", "PLANRAY_")) or name == "RAY_ADDRESS":
            del os.environ[name]
    os.environ.update(
        HOME=str(scratch),
        # boto and google-auth look for credentials at metadata addresses too.
        AWS_EC2_METADATA_DISABLED="true",
        NO_GCE_CHECK="true",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    )


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    path = tmp_path / "home"
    monkeypatch.setenv("PLANRAY_HOME", str(path))
    monkeypatch.setenv("PLANRAY_DATABASE", "")
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)  # A Ray that an earlier test started here has set it.
    if request.config.getoption("--on-postgresql"):
        monkeypatch.setenv("PLANRAY_DATABASE", request.getfixturevalue("postgres").new_database())
    return path
