"""The arguments that change the rows of a stored catalog."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from hats_core import checks
from hats_core.errors import ArgumentError
from hats_core.storage import Location, PathLike
from hats_core.write.rewrite import rewrite_root
from hats_core.write.spec import JobSpec
from hats_import.arguments.inputs import InputArguments
from hats_import.arguments.nests import NestArguments
from hats_import.arguments.runtime import JobArguments
from hats_import.specs import AddColumnsSpec, AppendSpec, CompactSpec, DeleteSpec, KeyedInput


@dataclass
class ChangeArguments(JobArguments):
    """The arguments of every change to the catalog or collection at `catalog_path`."""

    catalog_path: PathLike | None = None

    def _paths(self) -> Sequence[PathLike | None]:
        return [self.catalog_path, *super()._paths()]

    def _output(self) -> Location:
        assert self.catalog_path is not None
        return rewrite_root(self._locate(self.catalog_path))

    def _check(self) -> None:
        checks.require("catalog_path", self.catalog_path)
        super()._check()


def _checked_threshold(value: int | None) -> int | None:
    return None if value is None else checks.whole_number("pixel_threshold", value, 1)


def _check_key(key: object) -> None:
    if not isinstance(key, str) or not key:
        raise ArgumentError(f"key must name one column, not {key!r}.")


def _refuse_positions(arguments: InputArguments, reason: str) -> None:
    names = ("ra_column", "dec_column", "use_healpix_29")
    checks.refuse(reason, **{name: getattr(arguments, name) for name in names})


@dataclass
class AppendArguments(ChangeArguments, NestArguments):
    """Merge the rows of survey files into the catalog or collection at `catalog_path`.

    See `InputArguments` for how files are read. With `nest` (see `NestArguments`), detections join the stored
    curves, and there need be no other input.

    Parameters
    ----------
    key
        A column whose value tells rows apart. A row then replaces the stored row of its key.
    pixel_threshold
        The most rows in a tile that gains rows; by default the catalog's own threshold.
    force
        Append files even if the catalog holds their rows already.

    Examples
    --------
    >>> pipeline(AppendArguments("out/survey", input_path="corrections.csv", key="id")).replaced_rows
    12
    """

    _: KW_ONLY
    key: str | None = None
    pixel_threshold: int | None = None
    force: bool = False

    @property
    def _needs_input(self) -> bool:
        return not self.nest

    def _check(self) -> None:
        super()._check()
        _checked_threshold(self.pixel_threshold)
        if self.key is not None:
            _check_key(self.key)
        if not self._inputs():
            reason = "there are only detections to read"
            checks.refuse(reason, key=self.key, expected_total_rows=self.expected_total_rows)
            _refuse_positions(self, reason)

    def _spec(self, job: JobSpec) -> AppendSpec:
        return AppendSpec(
            self._object_spec(job.own_folders) if self._inputs() else None,
            self.expected_total_rows or 0,
            self._encoding(),
            _checked_threshold(self.pixel_threshold),
            self.force,
            self.key,
            self._nesting_spec(job.own_folders),
        )


@dataclass
class DeleteArguments(ChangeArguments, InputArguments):
    """Delete rows of the catalog or collection at `catalog_path`: by a condition, or by files of their keys.

    Parameters
    ----------
    where
        An expression, as for `Catalog.query`. A row goes if it is true there, and not if it is null.
    key
        The column, of the catalog and of the input, that has the keys. Every row with a listed key goes.
    dry_run
        Count the rows that would go, and change nothing.

    Examples
    --------
    >>> pipeline(DeleteArguments("out/survey", where="(flags & 4) != 0")).deleted_rows
    310
    """

    _: KW_ONLY
    where: str | None = None
    key: str | None = None
    dry_run: bool = False

    @property
    def _needs_input(self) -> bool:
        return self.key is not None

    def _check(self) -> None:
        if (self.where is None) == (self.key is None):
            raise ArgumentError("Give either --where (where), or --key (key) with files of keys.")
        super()._check()
        if self.key is not None:
            _check_key(self.key)
            _refuse_positions(self, "rows are found by their keys")
            checks.refuse("only the keys are read", columns=self.columns, drop_columns=self.drop_columns)
        elif not isinstance(self.where, str) or not self.where.strip():
            raise ArgumentError(f"where must be an expression, such as 'mag > 25', not {self.where!r}.")
        else:
            checks.refuse("rows are found by where, and no file is read", **self._given_input_settings())

    def _spec(self, job: JobSpec) -> DeleteSpec:
        keys = KeyedInput(self._input_spec(job.own_folders), self.key or "", self.expected_total_rows or 0)
        return DeleteSpec(self.where or keys, bool(self.dry_run), self._encoding())


@dataclass
class AddColumnsArguments(ChangeArguments, InputArguments):
    """Add the columns of some files to the catalog or collection at `catalog_path`.

    Rows with no partner in the input get nulls. A warning counts the input's keys that match no row.

    Parameters
    ----------
    key
        The column by which rows are matched. The input has each value once; the catalog may repeat it.

    Examples
    --------
    >>> pipeline(AddColumnsArguments("out/survey", input_path="redshifts.fits", key="id")).matched_rows
    91200
    """

    _: KW_ONLY
    key: str | None = None

    def _check(self) -> None:
        super()._check()
        checks.require("key", self.key)
        _check_key(self.key)
        _refuse_positions(self, "rows are found by their keys")

    def _spec(self, job: JobSpec) -> AddColumnsSpec:
        rows = KeyedInput(self._input_spec(job.own_folders), self.key or "", self.expected_total_rows or 0)
        return AddColumnsSpec(rows, self._encoding())


@dataclass
class CompactArguments(ChangeArguments):
    """Merge the files of each leaf folder, and the layers of each index, that appends have left.

    Parameters
    ----------
    pixel_threshold
        A merged tile with more rows is split; by default the catalog's own threshold.
    """

    _: KW_ONLY
    pixel_threshold: int | None = None

    def _check(self) -> None:
        super()._check()
        _checked_threshold(self.pixel_threshold)

    def _spec(self, job: JobSpec) -> CompactSpec:
        return CompactSpec(self._encoding(), _checked_threshold(self.pixel_threshold))
