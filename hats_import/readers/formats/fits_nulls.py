"""Which stored value `TNULL` means in a column of unsigned integers.

The standard compares it with the stored value, before `TZERO` is added. astropy writes the value after.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hats_import.readers.formats.fits_columns import FitsColumn

_ASTROPY_FILL = 999_999  # wrapped to fit the column


def settle_null(
    column: FitsColumn,
    is_by_astropy: bool,
    read_first_items: Callable[[FitsColumn], np.ndarray],
    where: object,
) -> tuple[FitsColumn, str | None]:
    """The column with `null` as a stored value, and a warning if the header could mean another."""
    null, zero = column.null, column.zero
    if not isinstance(null, int) or not isinstance(zero, int) or not zero or column.code not in "BIJK":
        return column, None
    limits, shifted = np.iinfo(column.item_type), null - zero
    if not limits.min <= null <= limits.max:
        return replace(column, null=shifted), None
    if not column.has_other_sign or not limits.min <= shifted <= limits.max:
        return column, None
    if not is_by_astropy or null == limits.max:
        is_physical = False
    elif (null - _ASTROPY_FILL) % 2**limits.bits == 0:
        is_physical = True
    else:  # a column seldom holds, by chance, the one value of the two that is not its null
        is_physical = column.descriptor != "" or not (read_first_items(column) == null).any()
    taken, other = (null, null + zero) if is_physical else (null + zero, null)
    rule = "astropy writes it" if is_physical else "the FITS standard has it"
    warning = (
        f"In column {column.name!r} of {where}, TNULL = {null} could mean the value {taken} or {other}. "
        f"{taken} is taken for null, as {rule}. If that is wrong, save the column as a signed type."
    )
    return replace(column, null=shifted if is_physical else null), warning
