"""Bounds on input, far above what real surveys need, past which it is refused before memory is taken."""

import pyarrow as pa

from hats_core.errors import DataError

ROW_BYTES = 32 << 20  # one row of text or of a FITS table
HEADER_BYTES = 16 << 20  # all that comes before a file's first row
HEADER_LINES = 200_000
COLUMNS = 10_000
NESTING = 16
WHOLE_FILE_BYTES = 1 << 30  # a file that cannot be read a part at a time, once decompressed
JSON_OBJECT_BYTES = 128 << 20  # Python takes about eight times as much to hold it
BINARY_VOTABLE_ROW_BYTES = 256 << 10  # astropy takes room for hundreds of rows before it reads one


def in_mib(nbytes: int) -> str:
    return f"{nbytes >> 20:,} MiB"


def check_column_count(count: int, where: object) -> None:
    if count > COLUMNS:
        raise DataError(
            f"{where} has more columns than the limit of {COLUMNS:,}. "
            "Keep fewer, or gather them into list columns."
        )


def check_row_size(nbytes: int, where: object, most: int = ROW_BYTES) -> None:
    if nbytes > most:
        limit = in_mib(most) if most >> 20 else f"{most >> 10} KiB"
        raise DataError(
            f"{where} declares rows of {nbytes:,} bytes, and the limit is {limit}. "
            "Correct its header, or store its arrays as rows."
        )


def check_whole_file(nbytes: int, where: object, why: str, remedy: str) -> None:
    if nbytes > WHOLE_FILE_BYTES:
        raise DataError(
            f"{where} must be read whole, since {why}, and is over the limit of "
            f"{in_mib(WHOLE_FILE_BYTES)} for that. {remedy}"
        )


def check_schema(schema: pa.Schema, where: object) -> None:
    """Refuse too many columns, too deep nesting, and names that do not tell columns apart."""
    check_column_count(len(schema), where)
    seen = set()
    for field in schema:
        if field.name in seen:
            raise DataError(f"{where} has two columns named {field.name!r}. Rename one of them.")
        seen.add(field.name)
        level = [field.type]
        for _ in range(NESTING + 1):
            if not (level := [kind.field(i).type for kind in level for i in range(kind.num_fields)]):
                break
        else:
            raise DataError(
                f"Column {field.name!r} of {where} is nested deeper than the limit of {NESTING} levels. "
                "Flatten it or leave it out."
            )
