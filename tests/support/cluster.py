"""One Ray cluster on loopback for the whole suite."""

import pytest

from planray.actors.ray.connection import EmbeddedCluster


@pytest.fixture(scope="session")
def ray_address():
    """The cluster's address. Its token is put in the environment, so commands that a test starts can join it too."""
    cluster = EmbeddedCluster()
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in cluster.environment.items():
                patch.setenv(name, value)
            yield cluster.wait()
    finally:
        cluster.close()
