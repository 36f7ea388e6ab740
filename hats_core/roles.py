"""Which columns hold the epoch and the proper motions of a table's positions."""

import re
from collections.abc import Iterable

import pyarrow as pa

from hats_core.positions import ucd_words

#: In the properties: no column has the role, though one looks as if it had.
NO_COLUMN = "-"
#: Endings of a description, which every format keeps. They deny a column the role that it seems to have.
OF_OTHER_POSITIONS, NOT_IN_ICRS = "[of other positions]", "[not in ICRS]"

# For each role, the UCD and the names that tell its column, these in lower case and without underscores.
_ROLES = {
    "pmra": ({"pos.pm", "pos.eq.ra"}, re.compile(r"pmra(cosdec?)?")),
    "pmdec": ({"pos.pm", "pos.eq.dec"}, re.compile(r"pmde(c|cl)?")),
    "epoch": ({"meta.ref", "time.epoch"}, re.compile(r"refepoch")),
}


def _plain_name(name: str) -> str:
    return name.lower().replace("_", "")


def has_role_name(name: str) -> bool:
    """Whether a name is a usual one for a proper motion or for the epoch of a position."""
    return any(pattern.fullmatch(_plain_name(name)) for _, pattern in _ROLES.values())


def has_motion_name(name: str) -> bool:
    """The same for a proper motion alone."""
    return any(_ROLES[role][1].fullmatch(_plain_name(name)) for role in ("pmra", "pmdec"))


def _has_role_ucd(field: pa.Field, role: str) -> bool:
    return bool(field.metadata) and set(ucd_words(field)) - {"meta.main"} == _ROLES[role][0]


def find_all(fields: Iterable[pa.Field], role: str) -> list[str]:
    """Every column whose name or UCD is that of a role."""
    pattern = _ROLES[role][1]
    return [f.name for f in fields if pattern.fullmatch(_plain_name(f.name)) or _has_role_ucd(f, role)]


def find_role(fields: Iterable[pa.Field], role: str, *, with_partners: bool = False) -> list[str]:
    """The columns whose names, or else whose UCDs, are those of ``pmra``, ``pmdec`` or ``epoch``.

    Those that are marked as `OF_OTHER_POSITIONS` count only `with_partners`.
    """
    marks = (NOT_IN_ICRS,) if with_partners else (NOT_IN_ICRS, OF_OTHER_POSITIONS)
    fields = [field for field in fields if not (field.metadata and _description(field).endswith(marks))]
    named = [field.name for field in fields if _ROLES[role][1].fullmatch(_plain_name(field.name))]
    return named or [field.name for field in fields if _has_role_ucd(field, role)]


def _description(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"description", b"").decode(errors="replace")


def has_mark(field: pa.Field, mark: str) -> bool:
    return _description(field).endswith(mark)


def with_mark(field: pa.Field, mark: str | None) -> pa.Field:
    """With a description that ends in this mark, or in none."""
    old = _description(field)
    plain = old.removesuffix(OF_OTHER_POSITIONS).removesuffix(NOT_IN_ICRS)
    if mark is None and plain == old:
        return field
    text = f"{plain.rstrip()} {mark or ''}".strip()
    metadata = {**(field.metadata or {}), b"description": text.encode()}
    return field.with_metadata({key: value for key, value in metadata.items() if value})
