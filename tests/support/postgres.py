"""Fixtures for a real PostgreSQL server of the tests' own, and a pooler before it."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

from benchmarks.postgres import INITDB, PASSWORD, USER, Postgres, free_port

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture(scope="session")
def postgres():
    if not INITDB:
        pytest.skip("PostgreSQL is not installed")
    server = Postgres("fsync=off")
    yield server
    server.close()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    """The URL of an empty database, or None for SQLite."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@contextmanager
def pgbouncer(server):
    """The port of a pooler in transaction mode, with fewer connections than it has clients."""
    port, folder = free_port(), server.folder
    (folder / "users").write_text(f'"shop" "{PASSWORD}"')
    settings = f"listen_addr=127.0.0.1 listen_port={port} unix_socket_dir= auth_type=plain auth_file=users"
    lines = ["[databases]", f"*=host=127.0.0.1 port={server.port}", "[pgbouncer]", *settings.split()]
    (folder / "pooler.ini").write_text("\n".join([*lines, "pool_mode=transaction", "default_pool_size=2"]))
    with subprocess.Popen([PGBOUNCER, "-q", "pooler.ini"], cwd=folder, user=USER) as pooler:
        try:
            while pooler.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield port
        finally:
            pooler.kill()
