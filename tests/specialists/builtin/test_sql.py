import os
import shutil
import subprocess
import tempfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from support.workbench import Workbench, refused

PASSWORD = "p@ss/w%rd"
COUNT = "SELECT count(*) AS n FROM orders"


@pytest.fixture(scope="module")
def postgres():
    """The URL of a PostgreSQL server that listens only on a socket of its own."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *args):
            command = [Path(initdb).with_name(program), "-D", "data", *args]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run("initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "shop", "-A", "password", "--pwfile=password")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h '' -k {folder} -F")
        yield f"postgresql://shop@/postgres?host={folder}"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def options(request, tmp_path, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
        return {"url": request.getfixturevalue("postgres"), "password_env": "SHOP_PASSWORD"}
    (tmp_path / "my shop#1.db").touch()
    return {"url": f"sqlite:///{tmp_path}/my shop#1.db"}


@pytest.fixture
async def call(options):
    async with Workbench(builtin={"sql": options | {"write": True, "max_rows": 2}}) as call:
        for statement in (
            "DROP TABLE IF EXISTS orders",
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, name TEXT, total NUMERIC(8, 2), day DATE,"
            " parent INTEGER REFERENCES orders (id) DEFERRABLE INITIALLY DEFERRED)",
            "INSERT INTO orders (id, total, day) VALUES (1, 1.5, '2025-01-01'), (2, 20, '2025-02-01'), (3, 7, NULL)",
        ):
            await call("sql.execute", sql=statement)
        yield call


async def test_the_schema_gives_columns_and_keys(call, options):
    orders = (await call("sql.schema"))["orders"]
    assert (orders["columns"]["total"], orders["primary_key"]) == ("NUMERIC(8, 2)", ["id"])
    assert orders["references"] == [{"from": ["parent"], "table": "orders", "to": ["id"]}]
    assert call.effects()["sql.execute"] == "write"
    async with Workbench(builtin={"sql": options}) as reading:
        assert reading.effects() == {"sql.schema": "read", "sql.query": "read"}


async def test_parameters_stay_values(call):
    name = "é'); DROP TABLE orders; -- :id 5%"
    update = "UPDATE orders SET name = :name WHERE id IN :ids"
    assert await call("sql.execute", sql=update, params={"name": name, "ids": [1, 2]}) == {"count": 2, "rows": []}
    select = "SELECT name, total FROM orders WHERE day < :day AND total + 0 > :least AND name LIKE '%é%';"
    for day in (date(2025, 2, 1), "2025-02-01"):
        rows = await call("sql.query", sql=select, params={"day": day, "least": Decimal("1.25")})
        assert rows == [{"name": name, "total": Decimal("1.5")}]


async def test_a_query_cannot_write(call, tmp_path):
    for statement in (
        "DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT count(*) FROM gone",
        "WITH x AS (SELECT 1) DELETE FROM orders",
        "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
        "SELECT id FROM orders LIMIT 1 FOR UPDATE",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "DROP TABLE orders",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/other.db'",
    ):
        with refused("sql_error"):
            await call("sql.query", sql=statement)
    assert await call("sql.query", sql=COUNT) == [{"n": 3}]
    assert not (tmp_path / "other.db").exists()


async def test_a_write_that_is_refused_has_changed_nothing(call):
    for statement in (
        "INSERT INTO orders (id) VALUES (4), (1)",
        "INSERT INTO orders (id, parent) VALUES (4, 99)",
        "DELETE FROM orders; COMMIT; SELECT nothing",
        "DELETE FROM orders RETURNING id",
        "DELETE FROM orders WHERE id = :missing",
    ):
        with pytest.raises(ToolError):
            await call("sql.execute", sql=statement)
        assert await call("sql.query", sql=COUNT) == [{"n": 3}]


async def test_a_result_is_refused_rather_than_cut_or_merged(call):
    endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    with refused("too_large", "more than 2 rows"):
        await call("sql.query", sql=endless)
    with refused("sql_error", "two columns are called id"):
        await call("sql.query", sql="SELECT a.id, b.id FROM orders a, orders b LIMIT 1")


async def test_a_long_query_is_stopped(options):
    long = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e8) SELECT max(i) FROM n"
    async with Workbench(builtin={"sql": options | {"timeout": 0.2}}) as call:
        with refused("timeout"):
            await call("sql.query", sql=long)


async def test_a_write_that_could_not_connect_may_be_tried_again(postgres, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "wrong")
    async with Workbench(builtin={"sql": {"url": postgres, "password_env": "SHOP_PASSWORD", "write": True}}) as call:
        with refused("tool_unavailable", "password authentication failed", TransientError):
            await call("sql.execute", sql="DELETE FROM orders")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@localhost/shop", "password_env"),
        ("sqlite:///absent.db", "no SQLite file"),
        ("shop.db", "sqlite:///FILE"),
        ("mysql://localhost/shop", "only SQLite and PostgreSQL"),
    ],
)
async def test_a_url_that_cannot_be_used_is_refused_before_any_run(url, cause):
    with pytest.raises(PlanrayError, match=cause) as raised:
        await Workbench(builtin={"sql": {"url": url}}).__aenter__()
    assert "hunter2" not in str(raised.value)
