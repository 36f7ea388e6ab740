"""Choose a reader for each file that was found, and read its header."""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from hats_core.errors import ArgumentError, DataError, listed
from hats_core.positions import position_candidates
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import Location, each_file
from hats_import.readers import limits
from hats_import.readers.classes import get_file_reader
from hats_import.readers.classes.base import (
    BuiltInReader,
    InputReader,
    ReadHints,
    as_built_in,
    listed_paths,
    path_object,
)
from hats_import.readers.discovery import FORMATS, UNSURE, Discovery, FoundFile
from hats_import.readers.formats.custom import assume_alike, digest_of, inspect_by_reading
from hats_import.readers.formats.parquet import TILE_COLUMNS, inspect_parquet
from hats_import.readers.source import BlankFileError, InputFile, NotATableError
from hats_import.readers.spec import InputSpec
from hats_import.readers.streams import Stream, split_name
from hats_import.readers.text.values import Inference, Notation

_NO_TABLE = "holds no table like the data"
_COPY_MARK = re.compile(r"(?i)( ?\(\d+\)|( -)? copy( \d+)?)$")
_SIGNATURES = {
    rb"PAR1": "parquet",
    rb"SIMPLE  =": "fits",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|VOTABLE|!--)": "votable",
}
_UNREAD_FORMATS = {"xlsx", "xls", "ods", "h5", "hdf5", "json", "jsonl", "npy", "npz", "pkl"}
_UNREAD_FORMATS |= {"feather", "arrow", "tar", "tgz"}


def inspect_files(
    found: Discovery, spec: InputSpec, reader: InputReader | None, spare_names: list[str]
) -> list[InputFile]:
    """The sources, in order. Files that prove to hold no table are added to `found.passed_over`."""
    names = (
        (spec.ra_column, spec.dec_column, KEY_COLUMN)
        if spec.has_positions
        else (*(spec.columns or ()), *spare_names)
    )
    hints = ReadHints(spec.encoding, tuple(name for name in names if name), tuple(spare_names))
    ours = as_built_in(reader)
    if ours and ours._lists_files:
        _follow_lists(found, spec, ours)
    files = found.files if reader and not ours else _chosen(found, ours)
    if files and reader and not ours:
        sources = _through_read(files, reader, spec)
    elif files:
        files, sources = _inspected(files, found, ours, hints)
        sources = _with_folder_values(files, sources)
    if not files or not sources:
        raise _nothing_found(spec, found)
    _warn_of_twins(files, found)
    return sources


def _through_read(files: list[FoundFile], reader: InputReader, spec: InputSpec) -> list[InputFile]:
    """Sources for a user's own reader, whose files are all taken to be like the first that has rows."""
    if spec.encoding:
        raise ArgumentError(
            f"{type(reader).__name__} decodes its files itself. Give the encoding to it instead."
        )
    read, digest = partial(_read, reader), digest_of(reader)
    for file in files:
        model = inspect_by_reading(file.location, file.info, read, digest, type(reader).__name__)
        if model.estimated_rows:
            break
    if not len(model.schema):
        return []
    return [
        model if file.location == model.location else assume_alike(model, file.location, file.info)
        for file in files
    ]


def _read(reader: InputReader, location: Location) -> Iterable[Any]:
    return copy.copy(reader).read(path_object(location))  # threads must not share what it keeps on itself


def _follow_lists(found: Discovery, spec: InputSpec, reader: BuiltInReader) -> None:
    lists = dict.fromkeys(file for file in found.files if FORMATS.get(file.suffix) in (None, "csv"))
    found.passed_over += [(file.location, "no list of paths") for file in found.files if file not in lists]
    paths = [
        path
        for file in lists
        for path in listed_paths(file.location, reader.upath_kwargs or spec.storage_options)
    ]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise DataError(f"{repeated[0]} is listed more than once, so its rows would be too. List it once.")
    infos = each_file(paths[0], lambda path: path.info(), paths) if paths else []
    found.files = [FoundFile(path, info, is_named=True) for path, info in zip(paths, infos, strict=True)]


def _chosen(found: Discovery, reader: BuiltInReader | None) -> list[FoundFile]:
    """The files whose names fit the reader. If none does, those whose names say nothing."""
    wanted = {reader._format} if reader else set(FORMATS.values())

    def fits(file: FoundFile) -> bool:
        return file.is_named or FORMATS.get(file.suffix) in wanted or file.suffix in UNSURE

    chosen = [file for file in found.files if fits(file)]
    if all(file.suffix in UNSURE and not file.is_named for file in chosen):
        unknown = [f for f in found.files if f.suffix not in FORMATS and f.suffix not in _UNREAD_FORMATS]
        chosen = unknown or (found.files if reader else [])
    kept = set(chosen)
    reason = f"not {reader._format}, by its name" if reader else "not a table, by its name"
    found.passed_over += [(file.location, reason) for file in found.files if file not in kept]
    return chosen


def _inspected(
    files: list[FoundFile], found: Discovery, reader: BuiltInReader | None, hints: ReadHints
) -> tuple[list[FoundFile], list[InputFile]]:
    schemas: dict[bytes, pa.Schema] = {}

    def attempt(file: FoundFile) -> InputFile | DataError:
        try:
            source = _inspect(file, reader, hints)
            limits.check_schema(source.schema, file.location)
        except DataError as error:
            if isinstance(error, BlankFileError) and len(files) > 1:
                return error
            if file.is_named or (file.suffix in FORMATS and FORMATS[file.suffix] != "fits"):
                raise
            if file.suffix in FORMATS and not isinstance(error, NotATableError):
                raise
            return error
        # Thousands of files have one schema, which need be held and sent only once.
        return replace(
            source, schema=schemas.setdefault(source.schema.serialize().to_pybytes(), source.schema)
        )

    results = list(zip(files, each_file(files[0].location, attempt, files), strict=True))
    tables = [(file, result) for file, result in results if isinstance(result, InputFile)]
    taken = _without_notes(tables, found, hints)
    suffixes = {file.suffix for file, _ in taken}
    for file, error in results:
        if isinstance(error, DataError):
            # One that is named like the data is data, unless it plainly holds something else.
            if not taken or (file.suffix in suffixes and not isinstance(error, NotATableError)):
                raise error
            is_blank = isinstance(error, BlankFileError)
            found.passed_over.append((file.location, "empty" if is_blank else _NO_TABLE))
    return [file for file, _ in taken], [source for _, source in taken]


def _without_notes(
    tables: list[tuple[FoundFile, InputFile]], found: Discovery, hints: ReadHints
) -> list[tuple[FoundFile, InputFile]]:
    """Leave out prose and lists of files, which can parse as tables but share no column with the data."""
    doubtful = {file for file, _ in tables if not file.is_named and file.suffix not in FORMATS}
    if not doubtful:
        return tables
    schemas = {id(source.schema): source.schema for _, source in tables}.values()
    data = [s for s in schemas if position_candidates(s) or not set(hints.position_names).isdisjoint(s.names)]
    names = {name.lower() for schema in data for name in schema.names}
    kept = []
    for file, source in tables:
        if data and file in doubtful and names.isdisjoint(map(str.lower, source.schema.names)):
            found.passed_over.append((file.location, _NO_TABLE))
        else:
            kept.append((file, source))
    return kept


def _inspect(file: FoundFile, reader: BuiltInReader | None, hints: ReadHints) -> InputFile:
    if file.in_catalog and (reader is None or getattr(reader, "column_names", None) is None):
        return inspect_parquet(file.location, file.info, without=TILE_COLUMNS)
    if reader is None and file.suffix in _UNREAD_FORMATS:
        raise DataError(
            f"{file.location} is in a format that is not read. Save it as Parquet, CSV, FITS or VOTable, "
            "or write an InputReader for it."
        )
    reader = reader or get_file_reader(FORMATS.get(file.suffix) or _format_by_contents(file))
    return reader._inspect(file.location, file.info, hints)


def _format_by_contents(file: FoundFile) -> str:
    head = Stream.of(file.location, file.info).read(256)
    return next((name for pattern, name in _SIGNATURES.items() if re.match(pattern, head)), "csv")


def _nothing_found(spec: InputSpec, found: Discovery) -> DataError:
    passed = listed((f"{file.name} ({reason})" for file, reason in found.passed_over), 5)
    beside = f"; passed over: {passed}" if passed else ""
    return DataError(
        f"There is nothing to import in {listed(spec.paths, 3)}{beside}. "
        "Check the path, or name the files and their format (--reader)."
    )


def _warn_of_twins(files: list[FoundFile], found: Discovery) -> None:
    by_stem: dict[tuple[str, str], FoundFile] = {}
    for file in files:
        stem = _COPY_MARK.sub("", split_name(file.location.name)[0])
        first = by_stem.setdefault((str(file.location.parent), stem), file)
        if first is not file and not file.suffix.isdigit():
            found.warnings.append(
                f"Both {first.location} and {file.location.name} are imported. "
                "If they hold the same rows, leave one out."
            )
            return


def _with_folder_values(files: list[FoundFile], sources: list[InputFile]) -> list[InputFile]:
    values = [dict(file.folder_values) for file in files]
    if not any(values):
        return sources
    names = dict.fromkeys(name for each in values for name in each)
    texts = {name: pa.array([each.get(name) for each in values], pa.string()) for name in names}
    table = pa.table({name: Inference(Notation(null_words=()))(text) for name, text in texts.items()})
    result = []
    for number, source in enumerate(sources):
        added = [name for name in names if name not in source.schema.names]
        constants = table.select(added).take([number]) if added else None
        result.append(replace(source, constants=constants))
    return result
