"""Keeps the Ray clusters that benchmarks start on loopback. Call `confine` before Ray is imported."""

import os
from pathlib import Path


def confine(scratch: Path) -> None:
    # Ray asks cloud metadata addresses which cloud it is on, unless this file is in the home folder.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    for name in [name for name in os.environ if name.startswith(("PLANRAY_", "OTEL_")) or name == "RAY_ADDRESS"]:
        del os.environ[name]
    os.environ.update(
        HOME=str(scratch),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    )
