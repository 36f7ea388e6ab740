"""The header of an ECSV file, which astropy reads. Its body is delimited text like any other."""

import json
import math
import re
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.errors import DataError
from hats_import.readers.meaning import astropy_header, astropy_meanings, described
from hats_import.readers.text.values import NAN_WORDS, NULL_WORDS

ECSV_NULL_WORDS = tuple(word for word in NULL_WORDS if word not in NAN_WORDS)


def is_ecsv(lines: list[str]) -> bool:
    return bool(lines) and bool(re.match(r"#\s*%ECSV", lines[0]))


def ecsv_header(lines: list[str], where: object) -> tuple[pa.Schema, str]:
    """The columns that the first lines of a file declare, and its delimiter."""
    comments = takewhile(lambda line: line.startswith("#") or not line.strip(), lines[1:])
    text = "\n".join(re.sub(r"^# ?", "", line.rstrip("\r\n")) for line in comments if line[:2] != "##")
    if (header := astropy_header(text)) is None:
        raise DataError(f"The ECSV header of {where} is not valid YAML that lists its columns. Correct it.")
    meanings = astropy_meanings(text)
    fields = [described(str(c["name"]), _type(c), meanings[str(c["name"])]) for c in header["datatype"]]
    return pa.schema(fields), str(header.get("delimiter", " "))


def _type(column: dict[str, Any]) -> pa.DataType:
    array = re.fullmatch(r"(\w+)(\[(?:\s*(?:\d+|null)\s*,?)+\])", str(column.get("subtype", "")))
    if not array:
        return _scalar_type(str(column.get("datatype")))
    kind, shape = _scalar_type(array[1]), json.loads(array[2])
    if None not in shape and (kind != pa.string() or len(shape) == 1):
        return pa.list_(kind, math.prod(shape))
    for _ in shape:
        kind = pa.list_(kind)
    return kind


def _scalar_type(name: str) -> pa.DataType:
    """What Arrow has no type for, such as float128, stays text."""
    is_plain = re.fullmatch(r"bool|u?int(8|16|32|64)?|float(16|32|64)?", name)
    return pa.from_numpy_dtype(np.dtype(name)) if is_plain else pa.string()
