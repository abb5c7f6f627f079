"""Tables and arrays to and from bytes: Arrow's stream format, or numpy's. Nothing is pickled.

A `Table` in `values.py` carries those bytes beside a short description. Only an executor, and a program that asks for
a run's output, decode them; a server never does. No library is imported until one of its values turns up.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from planray.contracts.values import Table, jsonable, pack, plain, table_kind, trimmed, unpack, with_tables

_HEAD_ROWS = 5
_LISTED_COLUMNS = 50
_EXTRAS = b"planray"
"""The key in an Arrow schema's metadata for what pandas has and Arrow lacks."""


def _arrow_bytes(table: Any, compression: str | None = "zstd") -> bytes:
    """Compressing takes less time than it saves, since the bytes are copied, hashed and stored on their way."""
    import pyarrow

    sink = io.BytesIO()
    with pyarrow.ipc.new_stream(
        sink, table.schema, options=pyarrow.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table)
        if not table.num_rows:  # A table of no rows writes no batch, and the categories are in the batches.
            writer.write_batch(
                pyarrow.record_batch([each.combine_chunks() for each in table.columns], schema=table.schema)
            )
    return sink.getvalue()


def _arrow_table(data: bytes) -> Any:
    import pyarrow

    table = pyarrow.ipc.open_stream(data).read_all()
    table.validate(full=True)  # The bytes may be a client's, and Arrow trusts the offsets in them.
    return table


def _pandas_bytes(frame: Any) -> bytes:
    """Arrow wants distinct names of text, and one type in a column. So the columns and the index's levels go by their
    positions, and a column of mixed objects goes as plain data.
    """
    import pandas
    import pyarrow

    (levels, index), (labels, columns) = _taken_apart(frame.index), _taken_apart(frame.columns)
    members = [frame.iloc[:, at].reset_index(drop=True) for at in range(frame.shape[1])]

    def as_arrow(members: list[Any], compression: str | None, **extras: Any) -> bytes:
        typed, mixed, text = {}, {}, []
        for at, member in enumerate(members):
            if member.dtype != object:
                typed[str(at)] = member
            elif pandas.api.types.infer_dtype(member, skipna=False) == "string":
                typed[str(at)] = member
                text.append(str(at))
            else:
                mixed[str(at)] = plain(member.tolist(), "a column")
        table = pyarrow.Table.from_pandas(pandas.DataFrame(typed, copy=False), preserve_index=False, nthreads=1)
        extras |= {"mixed": mixed, "text": text}
        return _arrow_bytes(
            table.replace_schema_metadata({**table.schema.metadata, _EXTRAS: pack(extras)}), compression
        )

    attrs = plain(frame.attrs, "attrs")
    return as_arrow(
        [*members, *levels], "zstd", index=index, columns=columns, labels=as_arrow(labels, None), attrs=attrs
    )


def _pandas_frame(data: bytes) -> Any:
    import pandas

    def from_arrow(data: bytes) -> tuple[list[Any], dict[str, Any]]:
        table = _arrow_table(data)
        extras = unpack(table.schema.metadata[_EXTRAS])
        found = dict(table.to_pandas().items())
        found |= {at: found[at].astype(object) for at in extras["text"]}
        found |= {at: pandas.Series(cells, dtype=object) for at, cells in extras["mixed"].items()}
        return [found[str(at)] for at in range(len(found))], extras

    members, extras = from_arrow(data)
    columns = _put_together(from_arrow(extras["labels"])[0], extras["columns"])
    index = _put_together(members[len(columns) :], extras["index"])
    frame = pandas.DataFrame(dict(enumerate(members[: len(columns)])), index=range(len(index)), copy=False)
    frame.index, frame.columns, frame.attrs = index, columns, extras["attrs"]
    return frame


def _taken_apart(index: Any) -> tuple[list[Any], dict[str, Any]]:
    """A pandas index as one series for each level, and what else `_put_together` needs."""
    import pandas

    about = {"names": plain(list(index.names)), "multi": isinstance(index, pandas.MultiIndex)}
    if isinstance(index, pandas.RangeIndex):
        return [], about | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex):
        about["freq"] = index.freqstr
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return [pandas.Series(level, dtype=level.dtype) for level in levels], about


def _put_together(levels: list[Any], about: dict[str, Any]) -> Any:
    import pandas

    names = [tuple(name) if isinstance(name, list) else name for name in about["names"]]
    if about["multi"]:
        return pandas.MultiIndex.from_arrays(levels, names=names)
    if "range" in about:
        return pandas.RangeIndex(*about["range"], name=names[0])
    index = pandas.Index(levels[0], dtype=levels[0].dtype, tupleize_cols=False).rename(names[0])
    if about.get("freq"):
        with suppress(ValueError):  # A calendar with its own holidays has no name that pandas can read back.
            index.freq = about["freq"]
    return index


def _pandas_series_bytes(series: Any) -> bytes:
    frame = series.to_frame(0)
    frame.attrs = {"name": series.name, "attrs": series.attrs}
    return _pandas_bytes(frame)


def _pandas_series(data: bytes) -> Any:
    frame = _pandas_frame(data)
    series, name = frame[0], frame.attrs["name"]
    series.name, series.attrs = tuple(name) if isinstance(name, list) else name, frame.attrs["attrs"]
    return series


def _pandas_rows(frame: Any) -> list[Any]:
    frame = _with_index_as_columns(frame)
    cells = frame.astype(object).where(frame.notna(), None)
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        return [list(row) for row in cells.itertuples(index=False, name=None)]
    return [dict(zip(names, row, strict=True)) for row in cells.itertuples(index=False, name=None)]


def _with_index_as_columns(frame: Any) -> Any:
    """Only pandas has an index. One that is more than the rows' numbers must not be lost on the way to another form."""
    only_numbers = frame.index.names == [None] and frame.index.dtype.kind == "i"
    return frame.reset_index(drop=only_numbers, allow_duplicates=True)


def _polars_bytes(frame: Any, compression: str = "zstd") -> bytes:
    import polars

    if polars.Object in frame.dtypes:
        raise TypeError("a column holds Python objects")
    data: bytes = frame.write_ipc_stream(None, compression=compression).getvalue()
    return data


def _polars_frame(data: bytes) -> Any:
    import polars

    return polars.read_ipc_stream(data)


def _polars_rows(frame: Any) -> list[Any]:
    import polars

    # Python's datetime would drop the nanoseconds.
    precise = polars.selectors.datetime("ns") | polars.selectors.duration("ns")
    return list(frame.with_columns(precise.dt.to_string("iso")).to_dicts())


def _numpy_bytes(array: Any) -> bytes:
    import numpy

    if array.dtype == object:
        return pack([array.shape, plain(list(array.flat), "an element")])
    sink = io.BytesIO()
    numpy.save(sink, array, allow_pickle=False)
    return sink.getvalue()


def _numpy_array(data: bytes) -> Any:
    import numpy

    if data.startswith(numpy.lib.format.MAGIC_PREFIX):
        return numpy.load(io.BytesIO(data), allow_pickle=False)
    shape, elements = unpack(data)
    return numpy.fromiter(elements, dtype=object, count=len(elements)).reshape(shape)


class _Format(NamedTuple):
    """How one kind of table is written and read, and how it is given as rows."""

    write: Callable[[Any], bytes]
    read: Callable[[bytes], Any]
    rows: Callable[[Any], Any]


_FORMATS = {
    "pandas.DataFrame": _Format(_pandas_bytes, _pandas_frame, _pandas_rows),
    "pandas.Series": _Format(
        _pandas_series_bytes,
        _pandas_series,
        lambda series: _single(_pandas_rows(series.to_frame("value" if series.name is None else series.name))),
    ),
    "polars.DataFrame": _Format(_polars_bytes, _polars_frame, _polars_rows),
    "polars.Series": _Format(
        lambda series: _polars_bytes(series.to_frame()),
        lambda data: _polars_frame(data).to_series(),
        lambda series: _single(_polars_rows(series.to_frame())),
    ),
    "pyarrow.Table": _Format(_arrow_bytes, _arrow_table, lambda table: table.to_pylist()),
    "numpy.ndarray": _Format(
        _numpy_bytes,
        _numpy_array,
        # `tolist` makes a bare number of a time in nanoseconds.
        lambda array: (array.astype(str) if array.dtype.kind in "mM" else array).tolist(),
    ),
}


def _single(rows: list[Any]) -> list[Any]:
    return [next(iter(row.values())) if len(row) == 1 else row for row in rows]


def encode(value: Any, kind: str) -> Table:
    return Table(kind, _FORMATS[kind].write(value), describe(value, kind))


def decode(table: Table) -> Any:
    """The value that was encoded. Raises ImportError if its library is not installed."""
    assert isinstance(table.data, bytes)
    return _FORMATS[table.kind].read(table.data)


def decoded(value: Any) -> Any:
    """Plain data with each of its tables decoded."""
    return with_tables(value, decode)


def uncompressed(table: Table) -> bytes:
    """The table's bytes in a form that can be searched for text."""
    assert isinstance(table.data, bytes)
    if table.kind.startswith("polars"):
        return _polars_bytes(_polars_frame(table.data), "uncompressed")
    return table.data if table.kind == "numpy.ndarray" else _arrow_bytes(_arrow_table(table.data), None)


def rows(value: Any, kind: str) -> Any:
    """A table as a list of mappings; a series or an array as a list."""
    return _FORMATS[kind].rows(value)


def describe(value: Any, kind: str) -> dict[str, Any]:
    """What a model, the page and the events show in the table's place. Its size does not grow with the table's."""
    about: dict[str, Any] = {"$table": kind, "shape": list(value.shape)}
    if kind == "numpy.ndarray":
        about["dtype"] = str(value.dtype)[:200]
        head = value[(slice(_HEAD_ROWS),) * min(value.ndim, 3) + (slice(1),) * (value.ndim - 3) + (...,)]
    elif kind.endswith("Series"):
        about["dtype"], head = str(value.dtype)[:200], value.head(_HEAD_ROWS)
    else:
        arrow = kind == "pyarrow.Table"
        names, types = (value.column_names, value.schema.types) if arrow else (value.columns, value.dtypes)
        listed = zip(list(names[:_LISTED_COLUMNS]), types, strict=False)
        about["columns"] = {str(name)[:100]: str(dtype)[:100] for name, dtype in listed}
        head = value.slice(0, _HEAD_ROWS) if arrow else value.head(_HEAD_ROWS)
    return about | {"head": jsonable(trimmed(rows(head, kind), 600))}


def convert(value: Any, wanted: str) -> Any:
    """A table of another kind, a list of rows or a mapping of columns, as a table of the kind `wanted`."""
    kind = table_kind(type(value))
    if kind == wanted or not (kind or isinstance(value, list | dict)):
        return value
    library, name = wanted.split(".")
    module = import_module(library)
    if wanted == "numpy.ndarray":
        return module.asarray(value)
    if kind in ("pandas.DataFrame", "polars.DataFrame", "pyarrow.Table") and name != "Series":
        import pyarrow

        if kind == "pandas.DataFrame":
            value = pyarrow.Table.from_pandas(_with_index_as_columns(value), preserve_index=False)
        elif kind == "polars.DataFrame":
            value = value.to_arrow()
        return value.to_pandas() if library == "pandas" else value if library == "pyarrow" else module.from_arrow(value)
    if wanted == "pyarrow.Table":
        if isinstance(value, list):  # `from_pylist` would drop the keys that the first row lacks.
            return module.Table.from_struct_array(module.array(value)) if value else module.table({})
        return module.table(value)
    if wanted == "polars.DataFrame" and isinstance(value, list):
        return module.DataFrame(value, infer_schema_length=None)
    return getattr(module, name)(value)
