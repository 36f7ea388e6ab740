"""A catalog's rows in memory, and random steps that change them and say what a command should do alike.

Each column has a role, under which the model knows it, and a name and a type in the catalog, which change.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core import DuplicateKeyError, RepeatedRowsError
from hats_import import (
    AddColumnsArguments,
    AlterArguments,
    AppendArguments,
    CompactArguments,
    DeleteArguments,
    UpdateArguments,
)
from tests.support.changes import as_file
from tests.support.surveys import survey

SPOTS = [(0, 0, 2), (3, 2, 1), (10, 89, 2), (200, -41.8, 4), (45, 42, 0.3), (120, 10, 3)]
WIDER = {pa.int32(): pa.int64(), pa.float32(): pa.float64()}
KEPT = ("id", "ra", "dec", "mag", "kind", "det", "t", "band")  # the roles that are never dropped


@dataclass
class State:
    columns: dict  #: the field of each role of the objects
    fields: dict  #: and of the detections; none if there is no nested column
    rows: dict = field(default_factory=dict)  #: by id, the value of each role
    detections: dict = field(default_factory=dict)  #: by det, likewise, with the id of the `object`

    def name(self, role):
        return self.columns[role].name if role in self.columns else f"lc.{self.fields[role].name}"

    def expected(self):
        """The rows by id, as the catalog should give them."""
        rows = {
            key: {f.name: row.get(role) for role, f in self.columns.items()} for key, row in self.rows.items()
        }
        for row in rows.values() if self.fields else ():
            row["lc"] = None
        for each in sorted(self.detections.values(), key=lambda each: each["t"]):
            row = rows[each["object"]]
            row["lc"] = row["lc"] or {f.name: [] for f in self.fields.values()}
            for role, f in self.fields.items():
                row["lc"][f.name].append(each.get(role))
        return rows


@dataclass
class Step:
    kind: type
    arguments: dict  #: `table` and `lc` stand for input files
    counts: dict = field(default_factory=dict)  #: that its result must have
    refusal: tuple | None = None  #: or the error and the words with which it must fail


def _with_rejects(table):
    """With some rows again, which `is_wanted` tells from the others."""
    both = pa.concat_tables([table[:3], table])
    return both.append_column("is_wanted", [np.arange(len(both)) >= len(both) - len(table)])


class Model:
    def __init__(self, seed, *, is_nested, has_keys):
        self.rng, self.numbers = np.random.default_rng(seed), 0
        self.shapes = np.random.default_rng([seed, 1])  # decides which inputs need shaping
        self.declares_key, self.has_keys = has_keys, has_keys or is_nested
        columns = {each.name: each for each in survey(1).schema} | {"id": pa.field("id", pa.int32())}
        columns["ra"] = columns["ra"].with_metadata({"unit": "deg"})  # a night might look like hours
        fields = pa.schema({"det": pa.int32(), "t": pa.float64(), "band": pa.string()})
        self.state = State(columns, {each.name: each for each in fields} if is_nested else {})

    def first_import(self, beside, halo=0):
        """The arguments that import the first rows, whose files are put beside a path."""
        self.put(first := self.new_objects(300, SPOTS, halo))
        arguments = {
            "input_path": as_file(self.table(first), beside),
            "key": "id" if self.declares_key else None,
        }
        if self.state.fields:
            self.put(seen := [each for _ in range(6) for each in self.new_detections(100)])
            arguments |= {"nest": {"lc": as_file(self.table(seen), beside)}, "nest_on": "id=object_id"}
            arguments |= {"nest_sort": "t", "nest_key": "det"}
        return arguments | {"pixel_threshold": 60, "highest_healpix_order": 8}

    def choose(self, items):
        return items[self.rng.integers(len(items))]

    def fresh(self, count=1):
        """The first of some numbers that are in no use yet."""
        self.numbers += count
        return self.numbers - count

    def new_objects(self, count, spots=None, halo=0):
        spots = spots or [self.choose(SPOTS), (*self.rng.uniform([0, -60], [360, 60]), 1)]
        return survey(count, self.rng.integers(1 << 30), spots, halo, self.fresh(count)).to_pylist()

    def new_detections(self, count):
        ids, first = self.some_ids(), self.fresh(count)
        return [
            {"det": first + n, "object": self.choose(ids), "t": self.rng.random(), "band": self.choose("ugr")}
            for n in range(count)
        ]

    def some_ids(self):
        """Those of one field, or a few from all over the sky."""
        rows = self.state.rows
        if self.rng.random() < 0.3:
            return self.rng.choice(list(rows), min(len(rows), 60), replace=False).tolist()
        centre = self.choose(list(rows.values()))
        near = sorted(
            rows.values(), key=lambda r: abs(r["ra"] - centre["ra"]) + abs(r["dec"] - centre["dec"])
        )
        return [row["id"] for row in near[: self.choose([3, 30, 70])]]

    def some_detections(self):
        ids, every = set(self.some_ids()), list(self.state.detections.values())
        return [dict(each) for each in [each for each in every if each["object"] in ids][::2] or every[:1]]

    def table(self, rows, roles=None):
        """Objects or detections as an input, with all their roles or with these."""
        known = self.state.columns | self.state.fields | {"object": pa.field("object_id", pa.int64())}
        roles = roles or (self.state.columns if "id" in rows[0] else ["object", *self.state.fields])
        columns = [[row.get(role) for row in rows] for role in roles]
        return pa.table(columns, pa.schema(known[role] for role in roles))

    def put(self, rows):
        """Returns how many differ from the rows that they replace."""
        stored, key = (self.state.rows, "id") if "id" in rows[0] else (self.state.detections, "det")
        roles = [*self.state.columns, *self.state.fields, "object"]
        pairs = [(stored[row[key]], row) for row in rows if row[key] in stored]
        stored |= {row[key]: dict(row) for row in rows}
        return sum(any(old.get(role) != new.get(role) for role in roles) for old, new in pairs)

    def key(self, *choices):
        """One of these keys, by its roles; or none, if the first is declared."""
        roles = self.choose(choices)
        is_default = roles == ["id"] and self.has_keys and self.rng.random() < 0.5
        return roles, {} if is_default else {"key": [self.state.name(role) for role in roles]}

    def append(self):
        self.put(new := self.new_objects(self.choose([2, 25, 90]), halo=self.choose([0, 0.5])))
        step = Step(AppendArguments, {"table": self.table(new)}, {"added_rows": len(new)})
        if self.state.fields:
            self.put(seen := self.new_detections(40))
            step.arguments["lc"], step.counts["nested_rows"] = self.table(seen), 40
        return step

    def evolve(self):
        """A night with a new column, a wider one, and without another."""
        state, new = self.state, self.new_objects(10)
        role = f"new{self.fresh()}"
        state.columns[role] = pa.field(role, pa.int32())
        state.columns["mag"] = state.columns["mag"].with_type(pa.float64())
        self.put(new := [row | {role: row["id"], "mag": 0.1, "kind": None} for row in new])
        arguments = {"table": self.table(new).drop_columns(state.name("kind")), "evolve": True}
        if state.fields:
            role = f"new{self.fresh()}"
            state.fields[role] = pa.field(role, pa.float32())
            self.put(seen := [each | {role: 0.5, "band": None} for each in self.new_detections(20)])
            arguments["lc"] = self.table(seen).drop_columns(state.fields["band"].name)
        return Step(AppendArguments, arguments, {"added_rows": 10})

    def changed_objects(self):
        rows = [dict(self.state.rows[each]) for each in self.some_ids()]
        for row, other in zip(rows[1:], self.new_objects(len(rows)), strict=False):
            row |= self.choose(
                [{}, {"mag": 5.5}, {"kind": other["kind"]}, {n: other[n] for n in ("ra", "dec")}]
            )
        return rows

    def correct(self):
        given = self.changed_objects() + self.new_objects(3)
        arguments = {"table": self.table(given), **(self.key(["id"])[1] or {"replace": True})}
        return Step(AppendArguments, arguments, {"replaced_rows": self.put(given), "added_rows": 3})

    def update(self):
        roles, stored = self.choose([["mag"], ["kind", "mag"], ["ra", "dec"]]), self.state.rows
        given = [stored[row["id"]] | {role: row[role] for role in roles} for row in self.changed_objects()]
        arguments = {"table": self.table(given, [*roles, "id"]), **self.key(["id"])[1]}
        return Step(
            UpdateArguments, arguments, {"replaced_rows": self.put(given), "matched_rows": len(given)}
        )

    def remove(self, ids):
        state, ids = self.state, set(ids)
        state.rows = {key: row for key, row in state.rows.items() if key not in ids}
        state.detections = {key: each for key, each in state.detections.items() if each["object"] not in ids}
        return {"deleted_rows": len(ids)}

    def delete_keys(self):
        ids, (roles, key) = self.some_ids(), self.key(["id"], ["dec", "id"])
        listed = self.table([*map(self.state.rows.get, ids), {"id": -1, "dec": 0.0}], roles)
        return Step(DeleteArguments, {"table": listed, **key}, self.remove(ids))

    def delete_where(self):
        rows, name = self.state.rows, self.state.name
        ra, mag = rows[self.some_ids()[0]]["ra"], self.choose([0, 18])
        where = f"{ra - 15} < {name('ra')} < {ra + 15}" + f" and {name('mag')} > {mag}" * bool(mag)
        near = [row for row in rows.values() if ra - 15 < row["ra"] < ra + 15]
        gone = [row["id"] for row in near if not mag or (row["mag"] or 0) > mag]
        return Step(DeleteArguments, {"where": where}, self.remove(gone))

    def add_column(self):
        rows = [self.state.rows[each] for each in self.some_ids()]
        role = f"added{self.fresh()}"
        self.state.columns[role] = pa.field(role, pa.string())
        for row in rows:
            row[role] = f"#{row['id']}"
        arguments = {"table": self.table(rows, [role, "id"]), **self.key(["id"])[1]}
        return Step(AddColumnsArguments, arguments, {"matched_rows": len(rows)})

    def alter(self):
        state, arguments = self.state, {"rename": {}, "type_map": {}, "drop_columns": []}
        for known in (state.columns, state.fields):
            for role, old in list(known.items()):
                path, chance = state.name(role), self.rng.random()
                if role not in KEPT and chance > 0.5:
                    arguments["drop_columns"].append(path)
                    del known[role]
                    continue
                if role == "mag" or chance < 0.4:
                    arguments["rename"][path] = name = f"{role}_{self.fresh()}"
                    known[role] = old.with_name(name)
                if old.type in WIDER and self.rng.random() < 0.5:
                    arguments["type_map"][path] = WIDER[old.type]
                    known[role] = known[role].with_type(WIDER[old.type])
        return Step(AlterArguments, arguments)

    def compact(self):
        return Step(CompactArguments, {})

    def add_detections(self):
        self.put(seen := self.new_detections(150))
        return Step(AppendArguments, {"lc": self.table(seen)}, {"nested_rows": 150})

    def changed_detections(self, *roles):
        seen = self.some_detections()
        for each, other in zip(seen, self.new_detections(len(seen)), strict=True):
            each |= self.choose([{}, *({role: other[role]} for role in roles)])
        return seen

    def replace_detections(self):
        given = self.changed_detections("t", "band", "object") + self.new_detections(5)
        arguments = {"lc": self.table(given), **self.key(["det"])[1]}
        return Step(AppendArguments, arguments, {"replaced_detections": self.put(given), "nested_rows": 5})

    def update_detections(self):
        given = self.changed_detections("t", "band")
        arguments = {"table": self.table(given, ["t", "det", "band"]), **self.key(["det"])[1]}
        return Step(UpdateArguments, arguments, {"replaced_detections": self.put(given)})

    def withdraw(self, gone):
        for each in gone:
            del self.state.detections[each["det"]]
        return {"deleted_detections": len(gone), "deleted_rows": 0}

    def withdraw_keys(self):
        gone, (roles, key) = self.some_detections(), self.key(["det"], ["id", "t"])
        listed = self.table(gone, ["object" if role == "id" else role for role in roles])
        return Step(DeleteArguments, {"table": listed, **key}, self.withdraw(gone))

    def withdraw_where(self):
        state, time, dec = self.state, self.rng.uniform(0.5, 1), self.choose([-90, 30])
        late = [each for each in state.detections.values() if each["t"] > time]
        gone = [each for each in late if state.rows[each["object"]]["dec"] > dec]
        where = f"{state.name('t')} > {time} and {state.name('dec')} > {dec}"
        return Step(DeleteArguments, {"where": where}, self.withdraw(gone))

    def overlap(self):
        """An input of which some is stored."""
        if self.state.detections and self.rng.random() < 0.5:
            stored = self.some_detections()
            arguments = {"lc": self.table(stored + self.new_detections(7))}
        else:
            stored = [self.state.rows[each] for each in self.some_ids()]
            arguments = {"table": self.table(self.new_objects(7) + stored)}
        return Step(AppendArguments, arguments, refusal=(RepeatedRowsError, f"holds {len(stored)} of"))

    def take_key(self):
        if self.state.detections and self.rng.random() < 0.5:
            taken = self.some_detections()[0]["det"]
            arguments = {"lc": self.table([self.new_detections(1)[0] | {"det": taken}])}
        else:
            taken = self.some_ids()[0]
            arguments = {"table": self.table([self.new_objects(1)[0] | {"id": taken}])}
        return Step(AppendArguments, arguments, refusal=(DuplicateKeyError, f" = {taken}\\b"))

    def shaped(self, make):
        """A step whose input is in disguise, with the arguments that shape it back."""
        step, name = make(), self.state.name
        if step.kind not in (AppendArguments, UpdateArguments, AddColumnsArguments):
            return step
        arguments, rename, null, unit, assign, dropped = step.arguments, {}, {}, {}, {}, []
        if (table := arguments.get("table")) is not None:
            columns = dict(zip(table.column_names, table.columns, strict=True))
            if name("id") in columns:
                columns["source"], rename["source"] = columns.pop(name("id")), name("id")
            if name("mag") in columns:
                columns[name("mag")], null[name("mag")] = columns[name("mag")].fill_null(-999), [-999]
            if name("dec") in columns:
                columns["south"], assign[name("dec")] = pc.negate(columns.pop(name("dec"))), "-south"
                unit[name("ra")], dropped = "deg", ["south"]
            arguments |= {"table": _with_rejects(pa.table(columns)), "where": "is_wanted"}
            dropped.append("is_wanted")
        elif self.state.fields:
            table, time = arguments["lc"], self.state.fields["t"].name
            table = table.append_column("before", pc.negate(table[time])).drop_columns(time)
            arguments |= {"lc": _with_rejects(table), "where": "lc.is_wanted"}
            assign[name("t")], dropped = "-lc.before", ["lc.before", "lc.is_wanted"]
        arguments |= {"rename": rename, "null": null, "unit": unit, "assign": assign, "drop_columns": dropped}
        return step

    def changes(self):
        """The steps that suit this catalog, in a random order, and again without end."""
        steps = [self.append, self.evolve, self.correct, self.update, self.delete_keys, self.delete_where]
        steps += [self.add_column, self.alter, self.compact]
        of_detections = [self.add_detections, self.replace_detections, self.update_detections]
        of_detections += [self.withdraw_keys, self.withdraw_where]
        steps += of_detections if self.state.fields else [self.append, self.correct]
        while True:
            for step in self.rng.permutation(steps):
                is_small = len(self.state.rows) < 100 or (self.state.fields and not self.state.detections)
                make = self.append if is_small else step
                yield partial(self.shaped, make) if self.shapes.random() < 0.5 else make

    def each_kind(self):
        """One step for each way through a rewrite, for tests that are too slow to draw many."""
        for make in (self.update, self.replace_detections, self.withdraw_where, self.evolve, self.alter):
            yield self.shaped(make)

    def assert_equals(self, catalog):
        rows = catalog.to_arrow().drop_columns("_healpix_29").to_pylist()
        assert {row[self.state.name("id")]: row for row in rows} == self.state.expected()

    def refusal(self):
        return self.choose([self.overlap, self.take_key] if self.has_keys else [self.overlap])()
