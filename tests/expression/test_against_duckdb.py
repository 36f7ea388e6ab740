"""Drawn expressions on drawn rows select what DuckDB selects, however the rows are tiled. NaN is left out."""

import datetime as dt
import random
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import hats_core
from tests.query.skies import ids, stored

ROWS = 160
DAYS = [dt.datetime(1969, 12, 31), dt.datetime(1970, 1, 2), dt.datetime(2020, 2, 29, 12, 30)]
#: For each family of types that compare with each other: the types, their values, and their SQL names.
FAMILIES = {
    "whole": [
        (pa.int8(), [-128, -1, 0, 3, 127], None),
        (pa.uint8(), [0, 4, 6, 255], None),
        (pa.int32(), [-7, 0, 4, 300, 2**31 - 1], None),
        (pa.int64(), [-(2**62), -1, 0, 2**53, 2**53 + 1], None),
        (pa.uint64(), [0, 3, 2**63, 2**63 + 1, 2**64 - 1], None),
        (pa.decimal128(6, 2), [Decimal(v) for v in ("-1", "0", "2.30", "2.31", "4")], None),
    ],
    "float": [
        (pa.float32(), [-0.0, 0.0, 0.1, 11.06, -2.5, 3e38], "FLOAT"),
        (pa.float64(), [-0.0, 0.1, 11.06, -2.5, 1e300], "DOUBLE"),
    ],
    "text": [
        (kind, ["", "a", "ab", "b", "é"], "VARCHAR")
        for kind in (pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string()))
    ],
    "time": [(pa.timestamp("ms"), DAYS, "TIMESTAMP"), (pa.timestamp("us"), DAYS, "TIMESTAMP")],
    "instant": [(pa.timestamp("us", "UTC"), DAYS, "TIMESTAMPTZ")],
    "truth": [(pa.bool_(), [True, False], "BOOLEAN")],
}
COLUMNS = {
    f"{family}{n}": (family, *each) for family, all_ in FAMILIES.items() for n, each in enumerate(all_)
}
SMALL = ["whole0", "whole1", "whole2"]
SYMBOLS = ["<", "<=", ">", ">=", "==", "!="]


def draw_table(rng):
    columns = {"id": np.arange(ROWS), "ra": np.linspace(0, 359, ROWS), "dec": np.zeros(ROWS)}
    for name, (_, kind, values, _) in COLUMNS.items():
        drawn = rng.choices(values, k=ROWS)
        drawn = sorted(drawn) if rng.random() < 0.7 else drawn  # so that statistics rule blocks out
        share, gap = rng.choice([0, 0.1, 0.6]), rng.randrange(ROWS)
        is_null = [rng.random() < share or (share and gap <= row < gap + 30) for row in range(ROWS)]
        columns[name] = pa.array([None if null else v for v, null in zip(drawn, is_null, strict=True)], kind)
    return pa.table(columns)


def draw_literal(rng, name):
    """As we write it and as SQL does. A number need not fit a column of integers."""
    family, _, values, sql_type = COLUMNS[name]
    if family == "whole":
        value = rng.choice([*values, *values, Decimal("2.5"), -1, 300, 2**63 + 1])
        return str(value), f"({value})"
    value = rng.choice(values)
    value = str(value) if isinstance(value, dt.datetime) else value
    return repr(value), f"'{value}'::{sql_type}"


def draw_integer(rng, depth):
    if not depth:
        name = rng.choice(SMALL)
        return name, f"{name}::BIGINT"
    (a, sql), number = draw_integer(rng, depth - 1), rng.randint(1, 6)
    other = rng.choice(SMALL[:2])
    remainder = f"((({sql} % {number}) + {number}) % {number})"  # SQL's has the sign of the dividend
    symbol = rng.choice("+-*&|")
    return rng.choice(
        [
            (f"({a} {symbol} {other})", f"({sql} {symbol} {other})"),
            (f"({a} {symbol} {number})", f"({sql} {symbol} {number})"),
            (f"({a} >> {number})", f"({sql} >> {number})"),
            (f"({a} % {number})", remainder),
            (f"({a} // {number})", f"(({sql} - {remainder}) // {number})"),
            (f"abs({a})", f"abs({sql})"),
            (f"(-{a})", f"(-{sql})"),
        ]
    )


def draw_test(rng):
    name, symbol = rng.choice(list(COLUMNS)), rng.choice(SYMBOLS)
    other = rng.choice([each for each in COLUMNS if COLUMNS[each][0] == COLUMNS[name][0]])
    (a, sql_a), (b, sql_b) = draw_literal(rng, name), draw_literal(rng, name)
    (whole, sql_whole), number = draw_integer(rng, rng.randint(1, 2)), rng.randint(-2, 5)
    among, extreme, small = rng.choice(["in", "not in"]), rng.choice(["min", "max"]), rng.choice(SMALL)
    return rng.choice(
        [
            (f"{name} {symbol} {a}", f"{name} {symbol} {sql_a}"),
            (f"{a} {symbol} {name}", f"{sql_a} {symbol} {name}"),
            (f"{name} {symbol} {other}", f"{name} {symbol} {other}"),
            (f"{a} <= {name} < {b}", f"{sql_a} <= {name} and {name} < {sql_b}"),
            (f"{name} {among} [{a}, {b}]", f"{name} {among} ({sql_a}, {sql_b})"),
            (f"{name}.isna()", f"{name} is null"),
            (f"{whole} {symbol} {number}", f"{sql_whole} {symbol} {number}"),
            (f"{name} {symbol} {name}.{extreme}()", f"{name} {symbol} (select {extreme}({name}) from rows)"),
            (f"{small} {symbol} {small}.mean()", f"{small} {symbol} (select avg({small}) from rows)"),
            (f"{small} in whole1", f"{small} in (select whole1 from rows where whole1 is not null)"),
        ]
    )


def draw_condition(rng, depth):
    if not depth:
        return draw_test(rng)
    (a, sql_a), (b, sql_b) = draw_condition(rng, depth - 1), draw_condition(rng, rng.randrange(depth))
    ours, theirs = rng.choice([("and", "and"), ("&", "and"), ("or", "or"), ("|", "or")])
    return rng.choice(
        [(f"({a}) {ours} ({b})", f"({sql_a}) {theirs} ({sql_b})"), (f"~({a})", f"not ({sql_a})")]
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_query_selects_what_duckdb_does(seed, tmp_path):
    rng = random.Random(seed)
    table = draw_table(rng)
    catalogs = [
        stored(table, tmp_path / "fine", 30, row_group_kwargs={"num_rows": 7}),
        hats_core.from_dataframe(table),
    ]
    with duckdb.connect() as database:
        database.register("given", table)
        database.execute("set TimeZone = 'UTC'; create table rows as select * from given")
        for _ in range(80):
            text, sql = draw_condition(rng, rng.randrange(3))
            expected = [
                id_ for (id_,) in database.sql(f"select id from rows where {sql} order by id").fetchall()
            ]
            for catalog in catalogs:
                assert ids(catalog.query(text)[["id"]]) == expected, text
