"""`sql.*`: one statement a call, with bound parameters. The database itself keeps a query from writing."""

from collections.abc import Iterator
from typing import Any

from typing_extensions import TypedDict

from planray.contracts.settings.integrations import Sql
from planray.specialists.builtin.database import Row, SqlDatabase
from planray.specialists.tools.tool import Context, Tool, resource, tool


# The result of `sql.execute`. A docstring would become part of the tool's schema.
class Changed(TypedDict):
    count: int
    rows: list[Row]


def tools(options: Sql) -> list[Tool[..., Any]]:
    dialect = SqlDatabase.check(options)
    terms = f"Write a value as :name in the {dialect} statement and give it in `params`."
    shared: dict[str, Any] = options.model_dump(include={"specialist", "untrusted"})

    @resource
    def database() -> Iterator[SqlDatabase]:
        yield SqlDatabase(options)

    @tool(name="sql.schema", effect="read", specialist=options.specialist)
    def schema(ctx: Context) -> dict[str, Any]:
        """The tables and views, by name, with their columns and keys."""
        return ctx.use_sync(database).schema()

    @tool(name="sql.query", effect="read", description=f"Select up to {options.max_rows} rows. {terms}", **shared)
    def query(sql: str, ctx: Context, params: dict[str, Any] | None = None) -> list[Row]:
        return ctx.use_sync(database).query(sql, params or {})

    @tool(name="sql.execute", effect="write", description=f"Run and commit one change. {terms}", **shared)
    def execute(sql: str, ctx: Context, params: dict[str, Any] | None = None) -> Changed:
        count, rows = ctx.use_sync(database).execute(sql, params or {})
        return Changed(count=count, rows=rows)

    return [schema, query, execute] if options.write else [schema, query]
