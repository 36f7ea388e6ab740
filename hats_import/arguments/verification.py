"""The settings of a verification that writes its results to a file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from hats_core.errors import ArgumentError
from hats_core.execution import Resources
from hats_core.storage import Location, PathLike, StorageOptions, route_options


@dataclass(kw_only=True)
class VerificationArguments:
    """Check a catalog or collection as `hats_core.verify` does, and record the results as CSV.

    Attributes
    ----------
    input_catalog_path : path or URL
        What to check.
    output_path : path or URL
        The folder for the results.
    output_filename : str
        Their file in that folder.
    truth_total_rows : int, optional
        The rows that the main table should have.
    truth_schema : path or URL, optional
        A Parquet file or a folder of them, with the columns that the main table should have besides its
        spatial index.
    verbose : bool
        Print the results too.
    write_mode : {"a", "w", "x"}
        Append to the file, replace it, or refuse if it exists.
    check_metadata : bool
        Demand that schemas agree in their metadata too.
    workers, memory_limit, ray_address, storage_options : optional
        As for every build.
    """

    input_catalog_path: PathLike
    output_path: PathLike
    output_filename: str = "verifier_results.csv"
    truth_total_rows: int | None = None
    truth_schema: PathLike | None = None
    verbose: bool = True
    write_mode: Literal["a", "w", "x"] = "a"
    check_metadata: bool = False
    workers: int | None = None
    memory_limit: int | str | None = None
    ray_address: str | None = None
    storage_options: StorageOptions | None = None

    def __post_init__(self) -> None:
        self.validate()

    def validate(self) -> None:
        """Raise `ArgumentError` for a setting that is wrong whatever the files hold."""
        if self.write_mode not in ("a", "w", "x"):
            raise ArgumentError(f"write_mode must be 'a', 'w' or 'x', not {self.write_mode!r}.")
        if not self.output_filename:
            raise ArgumentError("output_filename is empty. Give a name such as verifier_results.csv.")
        rows = self.truth_total_rows
        if rows is not None and (isinstance(rows, str) or rows < 0):
            raise ArgumentError(f"truth_total_rows must be a number of rows, not {rows!r}.")
        for path in (self.input_catalog_path, self.output_path):
            Location.of(path)
        Resources(self.workers, self.memory_limit, self.ray_address)

    @property
    def resources(self) -> Resources:
        return Resources(self.workers, self.memory_limit, self.ray_address)

    @property
    def output_file_path(self) -> Location:
        return self.locate(self.output_path) / self.output_filename

    def locate(self, path: PathLike) -> Location:
        """One of these paths, with the storage options that are meant for it."""
        paths = [self.input_catalog_path, self.output_path, self.truth_schema]
        return Location.of(path, route_options(self.storage_options, paths))
