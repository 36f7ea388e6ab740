"""Which columns of a table hold its positions."""

import pyarrow as pa

from hats_core.errors import DataError, listed, require_columns


def find_position_columns(
    schema: pa.Schema, ra: str | None = None, dec: str | None = None
) -> tuple[str, str]:
    """The names of the right ascension and declination columns: those given, else the usual ones."""
    require_columns([name for name in (ra, dec) if name], schema.names, "the input")
    by_lower = {name.lower(): name for name in schema.names}
    ra, dec = ra or by_lower.get("ra"), dec or by_lower.get("dec")
    if not ra or not dec:
        raise DataError(f"No position columns among {listed(schema.names)}. Name them with --ra and --dec.")
    return ra, dec
