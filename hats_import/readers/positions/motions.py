"""Proper motions in ICRS, for a file whose positions are converted to that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, contiguous
from hats_core.convert.stated_frames import MOTION_UNIT, StatedFrame, find_motions
from hats_core.convert.text_angles import floats_of
from hats_core.convert.text_values import Notation, parse
from hats_core.convert.units import column_scale
from hats_core.keys import is_text
from hats_core.positions import POSITION_UCDS
from hats_import.readers.meaning import make_field

if TYPE_CHECKING:
    from hats_import.readers.source import InputFile

ICRS_MOTION_NAMES = ("pmra_icrs", "pmdec_icrs")
_TITLES = ("Proper motion in right ascension, times cos(dec) (ICRS)", "Proper motion in declination (ICRS)")


@dataclass(frozen=True)
class DerivedMotions:
    """How a file's own proper motions become two columns that go with its positions in ICRS."""

    fields: tuple[pa.Field, pa.Field]
    columns: tuple[str, str]  # of the file
    scales: tuple[float, float]  # from those to mas/yr
    is_converted: bool  # if not, they are in ICRS already

    @classmethod
    def of(
        cls, file: InputFile, frame: StatedFrame, names: tuple[str, str], target: pa.Schema | None
    ) -> DerivedMotions | None:
        """None unless the file has one pair of them, in known units. `frame` is that of its positions."""
        if set(ICRS_MOTION_NAMES) <= set(file.schema.names) or not (found := find_motions(file.schema)):
            return None
        east, north = (
            make_field(
                name, pa.float64(), {"unit": MOTION_UNIT, "ucd": f"pos.pm;{ucd}", "description": title}
            )
            if target is None
            else target.field(name)
            for name, ucd, title in zip(names, POSITION_UCDS["equatorial"], _TITLES, strict=True)
        )
        return cls((east, north), *found, not file.frames.get(found[0][0], frame).is_icrs)

    def read(
        self, table: pa.Table, notation: Notation | None, frame: StatedFrame, lon: Floats, lat: Floats
    ) -> dict[str, Floats]:
        """The values of `fields`, with NaN for none. The positions are the file's own, or NaN."""

        def read_column(name: str, scale: float) -> Floats:
            cells = contiguous(table[name])
            if is_text(cells.type):
                cells = parse(cells.cast(pa.string()), pa.float64(), notation or Notation(), name)
            return floats_of(cells) * scale

        east, north = map(read_column, self.columns, self.scales)
        motions = frame.motions_to_icrs(lon, lat, east, north) if self.is_converted else (east, north)
        return {
            field.name: (values / column_scale(field, MOTION_UNIT)).astype(
                np.float32 if field.type == pa.float32() else np.float64
            )
            for field, values in zip(self.fields, motions, strict=True)
        }
