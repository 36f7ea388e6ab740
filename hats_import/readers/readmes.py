"""The input files that a CDS ReadMe describes. Those of one ReadMe are as the tables of one file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from hats_core.storage import Location
from hats_import.readers.discovery import OTHER_TABLE, Discovery, FoundFile
from hats_import.readers.formats.cds import ReadMe, find_readme
from hats_import.readers.source import InputFile, ReadHints
from hats_import.readers.streams import split_name
from hats_import.readers.tables import ListedTable, choose_tables


def find_readmes(found: Discovery) -> dict[FoundFile, ReadMe]:
    """For each file that is described, the ReadMe beside it or in a folder above it that was searched."""
    seen = {
        file.parent for file, _ in found.passed_over if split_name(file.name)[0].lower().startswith("readme")
    }
    read_readme = cache(find_readme)
    readmes = {}
    for file in found.files:
        if file.in_catalog or file.is_surely_table:
            continue
        folders = [folder for folder in seen if file.location.relative_to(folder)]
        folders.sort(key=lambda folder: -len(folder.url))
        for folder in folders or [file.location.parent]:
            if (readme := read_readme(folder)) and readme.find_description(file.location):
                readmes[file] = readme
                break
    return readmes


def choose_described_files(
    tables: list[tuple[FoundFile, InputFile]],
    readmes: Mapping[FoundFile, ReadMe],
    found: Discovery,
    hints: ReadHints,
) -> list[tuple[FoundFile, InputFile]]:
    """Leave out the tables of a ReadMe, such as its notes and references, that are not chosen."""
    listed: dict[Location, list[ListedTable[FoundFile]]] = {}
    for file, source in tables:
        if file in readmes and source.format == "cds":
            readme, name = readmes[file], file.location.name
            names = (file.location.relative_to(readme.location.parent) or name, name.partition(".")[0])
            group = listed.setdefault(readme.location, [])
            whole_name = ".".join(name.split(".")[:2])  # without a part's number and the compression
            group.append(ListedTable(len(group) + 1, (*names, whole_name), source.schema, True, file))
    left_out: set[FoundFile] = set()
    for location, group in listed.items():
        # A shell's pattern names the ReadMe too. Without it, the files that are named are those meant.
        is_by_pattern = any(file == location for file, _ in found.passed_over)
        if hints.table is None and not is_by_pattern and all(table.header.is_named for table in group):
            continue
        choice = choose_tables(group, hints, location.parent)
        found.warnings += choice.notes
        left_out |= {table.header for table in group} - {table.header for table in choice.tables}
    found.passed_over += [(file.location, OTHER_TABLE) for file, _ in tables if file in left_out]
    return [(file, source) for file, source in tables if file not in left_out]
