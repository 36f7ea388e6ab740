"""`partition_info.csv`, the list of a table's tiles."""

import csv
import io

import numpy as np

from hats_core.errors import CatalogError
from hats_core.format.layout import ORDER_COLUMN, PIXEL_COLUMN
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.pixels import Tiles

MOST_BYTES = 64 << 20  # several million tiles


def tiles_from_csv(data: bytes, source: str) -> Tiles:
    """The listed tiles, each once, in sky order. Other columns are passed over."""
    try:
        rows = filter(None, csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))
        header = next(rows, [])
        columns = header.index(ORDER_COLUMN), header.index(PIXEL_COLUMN)
        pairs = {(int(row[columns[0]]), int(row[columns[1]])) for row in rows}
        orders, pixels = np.array(list(pairs), np.int64).reshape(-1, 2).T
        if ((orders < 0) | (orders > KEY_ORDER) | (pixels < 0) | (pixels >= 12 << 2 * orders)).any():
            raise ValueError("one is no HEALPix pixel")
    except (ValueError, IndexError, OverflowError, csv.Error) as error:
        raise CatalogError(
            f"{source} is no list of Norder and Npix ({error}). Restore it, or delete it to have the "
            "tiles found from the files."
        ) from None
    return Tiles.from_arrays(orders, pixels)


def tiles_to_csv(tiles: Tiles) -> bytes:
    return "".join(f"{order},{pixel}\n" for order, pixel in [(ORDER_COLUMN, PIXEL_COLUMN), *tiles]).encode()
