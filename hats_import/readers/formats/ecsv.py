"""The header of an ECSV file, which astropy reads. Its body is delimited text like any other."""

import math
import re
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.convert.text_values import NAN_WORDS, NULL_WORDS
from hats_core.errors import DataError
from hats_core.export.values import NOTES_KEY
from hats_import.readers import limits
from hats_import.readers.meaning import astropy_header, astropy_meanings, make_field

ECSV_NULL_WORDS = tuple(word for word in NULL_WORDS if word not in NAN_WORDS)


def is_ecsv(lines: list[str]) -> bool:
    return bool(lines) and bool(re.match(r"#\s*%ECSV", lines[0]))


def ecsv_header(lines: list[str], where: object) -> tuple[pa.Schema, str, object]:
    """The columns that the first lines of a file declare, its delimiter, and any notes of an export."""
    comments = takewhile(lambda line: line.startswith("#") or not line.strip(), lines[1:])
    text = "\n".join(re.sub(r"^# ?", "", line.rstrip("\r\n")) for line in comments if line[:2] != "##")
    if (header := astropy_header(text)) is None:
        raise DataError(f"The ECSV header of {where} is not valid YAML that lists its columns. Correct it.")
    meanings = astropy_meanings(text)
    limits.check_row_size(sum(8 * math.prod(filter(None, _array(c)[1])) for c in header["datatype"]), where)
    if (delimiter := header.get("delimiter", " ")) not in (" ", ",", "\t", ";", "|"):
        raise DataError(
            f"The ECSV header of {where} gives a delimiter that is no space or comma. Correct it."
        )
    fields = [make_field(str(c["name"]), _type(c), meanings[str(c["name"])]) for c in header["datatype"]]
    return pa.schema(fields), delimiter, header.get(NOTES_KEY)


def _array(column: dict[str, Any]) -> tuple[str, list[int | None]]:
    """The type of a column's values, and the shape of its cells, in which None is any length."""
    if match := re.fullmatch(r"(\w+)\[([\w\s,]{1,200})\]", str(column.get("subtype", ""))):
        return match[1], [int(size) if size.strip().isdecimal() else None for size in match[2].split(",")]
    return str(column.get("datatype")), []


def _type(column: dict[str, Any]) -> pa.DataType:
    name, shape = _array(column)
    kind = _scalar_type(name)
    if shape and all(shape) and (kind != pa.string() or len(shape) == 1):
        return pa.list_(kind, math.prod(filter(None, shape)))
    for _ in shape:
        kind = pa.list_(kind)
    return kind


def _scalar_type(name: str) -> pa.DataType:
    """What Arrow has no type for, such as float128, stays text."""
    is_plain = re.fullmatch(r"bool|u?int(8|16|32|64)?|float(16|32|64)?", name)
    return pa.from_numpy_dtype(np.dtype(name)) if is_plain else pa.string()
