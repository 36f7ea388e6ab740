"""Find damage in a Parquet footer before it can end the process.

Where pyarrow is asked for the metadata of a damaged column chunk, a C++ exception escapes and aborts. Its
reader makes the same checks, and raises properly.
"""

import io
from contextlib import suppress
from typing import NoReturn

import pyarrow.parquet as pq


class _ReadAttemptedError(Exception):
    pass


class _Nothing(io.RawIOBase):
    """Stands for a file of any size, so that a read is planned but not made."""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.tell()

    def tell(self) -> int:
        return 1 << 40

    def read(self, size: int = -1) -> NoReturn:
        raise _ReadAttemptedError


def screen(footer: pq.FileMetaData) -> None:
    """Raise unless it is safe to look at every column chunk and its statistics."""
    reader = pq.ParquetFile(_Nothing(), metadata=footer, pre_buffer=True)
    types = [footer.schema.column(number).physical_type for number in range(footer.num_columns)]
    for number in range(footer.num_row_groups):
        with suppress(_ReadAttemptedError):
            reader.read_row_group(number, use_threads=False)
        group = footer.row_group(number)
        if [group.column(each).physical_type for each in range(group.num_columns)] != types:
            raise ValueError("a row group's columns are not those of its schema")
