"""How a text file is laid out, found from its first lines: its delimiter, header and first row."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Literal

from hats_core.convert.text_angles import DOTTED, SEXAGESIMAL
from hats_core.errors import ArgumentError, DataError, counted
from hats_core.positions import named_pairs
from hats_import.readers import limits
from hats_import.readers.source import NotATableError, ReadHints

SPACES = " "  # as a delimiter: any run of spaces and tabs
UNNAMED = "Unnamed: "
_DELIMITERS = (",", "\t", ";", "|", SPACES)
_SAMPLE_ROWS = 60
_COMMENTS_TRIED = 5
_NUMBER = re.compile(r"[+\-−]?(\d++[.,]?\d*+|[.,]\d++)([eEdD][+-]?\d++)?")
_ANGLE = re.compile(f"{SEXAGESIMAL}|{DOTTED}")
_RULER = re.compile(r"[\s|+:,;]*+[-=]{2}[-=\s|+:,;]*+")
_ANGLE_UNIT = re.compile(
    r"""[(\["]?(deg(rees?)?|rad(ians?)?|hourangle|hours?|hrs?|h|[hd]+:?m+:?s+(\.s+)?)[)\]"]?""", re.I
)
_ANY_UNIT = re.compile(r"-+|\([^\W\d].*\)|\[[^\W\d].*\]")


@dataclass(frozen=True)
class TextOptions:
    """What a reader's arguments say about its files. Whatever is None is found from each file."""

    delimiter: str | None = None
    header: int | Literal["infer"] | None = "infer"  # the number of the row with the names; None: no such row
    names: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    skip_lines: int = 0
    comment: str | None = None
    quote: str = '"'
    decimal: str | None = None
    padded: bool = False
    null_values: tuple[str, ...] = ()  # these are null in text columns too
    default_nulls: bool = True
    encoding: str | None = None
    position_names: tuple[str, ...] = ()  # they mark the header, where the usual names do not
    fallback_names: tuple[str, ...] = ()  # for a file that turns out to have no header
    is_named_by_flag: bool = False  # whether `names` came with the claim that there is no header

    def with_hints(self, hints: ReadHints) -> TextOptions:
        """With what a job knows of its files, beside what their reader was told."""
        if hints.names and (self.names or self.header not in ("infer", None)):
            raise ArgumentError("Both --names (names) and the reader give the columns' names. Leave one out.")
        return replace(
            self,
            names=hints.names or self.names,
            is_named_by_flag=bool(hints.names),
            position_names=hints.key_names,
            fallback_names=hints.fallback_names,
        )


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    names: tuple[str, ...]
    first_line: int  # of the rows
    units: tuple[str, ...] = ()
    padded: bool = False  # whether the spaces around a cell are no part of it
    gutters: tuple[int, ...] = ()  # where columns are told apart by place: a blank between each two
    decimal_comma: bool = False
    has_header: bool = True


@dataclass(frozen=True)
class Record:
    line: int
    end: int
    cells: list[str]
    is_comment: bool = False

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def width(self) -> int:
        """The number of cells, without the empty one that a delimiter at the end of the line leaves."""
        return len(self.cells) - (not self.cells[-1].strip())

    @property
    def numbers(self) -> int:
        """How many cells are numbers or angles."""
        return sum(bool(is_number(cell) or _ANGLE.match(cell.strip())) for cell in self.cells)

    @property
    def has_numbers(self) -> bool:
        return any(is_number(cell) or _ANGLE.match(cell.strip()) for cell in self.cells)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def records(lines: list[str], start: int, delimiter: str, options: TextOptions) -> Iterator[Record]:
    """The rows from line `start` on, less those that are blank, rulers or comments."""
    number = start
    while number < len(lines):
        text = lines[number].strip()
        if (
            not text
            or text.lstrip(options.quote).startswith(options.comment or "#")
            or _RULER.fullmatch(text)
        ):
            number += 1
            continue
        following = (lines[each] for each in range(number, len(lines)))
        cells, count = _cells(following, delimiter, options)
        if any(map(str.strip, cells)):
            yield Record(number, number + count, cells)
        number += count


def _cells(lines: Iterator[str], delimiter: str, options: TextOptions) -> tuple[list[str], int]:
    first = next(lines)
    if options.quote not in first:
        first = first.partition(options.comment)[0] if options.comment else first
        return first.rstrip("\r\n").split(None if delimiter == SPACES else delimiter, limits.COLUMNS), 1

    def shortened() -> Iterator[str]:  # the csv module refuses long fields, and only their ends matter here
        for line in chain([first], islice(lines, 200)):
            if len(line) >= 5000:
                line = re.sub(f"[^{re.escape(options.quote + delimiter)}]{{5000,}}", "...", line)
                line = re.sub(f"(?<={options.quote}\\[)[^{options.quote}]{{5000,}}", "...", line)
            yield line.strip().replace("\t", " ") + "\n" if delimiter == SPACES else line

    reader = csv.reader(shortened(), delimiter=delimiter, quotechar=options.quote, skipinitialspace=True)
    try:
        return next(reader)[: limits.COLUMNS + 1], reader.line_num
    except csv.Error:
        return [first], 1


def find_layout(lines: list[str], options: TextOptions, where: object) -> TextLayout | None:
    """The layout of the file that starts with these lines; None if they hold no row and no header."""
    options = replace(options, skip_lines=_find_end_of_prose(lines, options))
    start = options.skip_lines
    first = next(records(lines, start, ",", options), None)
    if first and not options.delimiter and first.cells in ([name] for name in options.position_names):
        options = replace(options, delimiter=",")  # a list of keys, which may have spaces in them
    tried: list[tuple[tuple[float, ...], int, str, Record | None, list[Record]]] = []
    for delimiter in (options.delimiter,) if options.delimiter else _DELIMITERS:
        if rows := list(islice(records(lines, start, delimiter, options), _SAMPLE_ROWS)):
            header, score = _header(lines, rows, delimiter, options)
            # Cut at its spaces, a list with no header may seem to have one, and then has no numbers.
            rank = (*score[:2], rows[-1].numbers > 1, *score[2:])
            tried.append((rank, -len(tried), delimiter, header, rows))
            if all(score[:3]) and score[3] == 1:
                break
    if not tried:
        return None
    _, _, delimiter, header, rows = max(tried, key=lambda each: each[:2])
    limits.check_column_count(len((header or rows[0]).cells), where)
    if header is None:
        layout = _headless_layout(rows, delimiter, options, where)
    else:
        names = options.names or tuple(cell.strip() for cell in header.cells)
        if header.is_comment and delimiter == SPACES and _are_counted(rows, len(names) + 1):
            names = ("#", *names)
        layout = _past_units(lines, TextLayout(delimiter, names, header.end), header, options)
    return _fitted(lines, layout, header, options)


def _are_counted(rows: list[Record], width: int) -> bool:
    """Whether rows of this width begin with 1, 2, 3, so that the mark of their header names that column."""
    data = [row.cells for row in rows if row.has_numbers]
    return len(data) > 1 and all((len(cells), cells[0]) == (width, str(n)) for n, cells in enumerate(data, 1))


def _find_end_of_prose(lines: list[str], options: TextOptions) -> int:
    """The line of a commented header that has prose above it; or else the first line that is not skipped.

    Such a header names the positions, and is as wide as the row below it. No line of prose is like that row.
    """
    start, mark = options.skip_lines, options.comment or "#"
    comments = (n for n in range(start, len(lines)) if lines[n].lstrip().startswith(mark))
    first = next((n for n in range(start, len(lines)) if lines[n].strip()[:1] not in ("", mark)), len(lines))
    for number in islice((n for n in comments if n > first), _SAMPLE_ROWS):
        for delimiter in (options.delimiter,) if options.delimiter else _DELIMITERS:
            header = _uncommented(lines, number, delimiter, options)
            if len(header.cells) < 2 or not _names_positions(header, options):
                continue
            below = next(
                (r for r in islice(records(lines, number, delimiter, options), 2) if r.has_numbers), None
            )
            if below is None or len(below.cells) not in (len(header.cells), header.width + 1):
                continue
            above = records(
                [line.replace(options.quote, "") for line in lines[:number]], start, delimiter, options
            )
            alike = (row for row in above if row.width == below.width)
            is_table = any(
                2 * row.numbers > below.numbers or (_names_positions(row, options) and delimiter != SPACES)
                for row in alike
            )
            return start if is_table else number
    return start


def _names_positions(row: Record, options: TextOptions) -> bool:
    names = [cell.strip() for cell in row.cells[: limits.COLUMNS + 1]]
    return bool(named_pairs(names, any_units=True)) or not set(names).isdisjoint(options.position_names)


def _header(
    lines: list[str], rows: list[Record], delimiter: str, options: TextOptions
) -> tuple[Record | None, tuple[float, ...]]:
    """The row that holds the names, and a score for how well this delimiter explains the sample."""
    data = [row for row in rows if row.has_numbers] or rows
    width, count = Counter(len(row.cells) for row in data[-_SAMPLE_ROWS // 2 :][::-1]).most_common(1)[0]
    numbers = sum(map(is_number, data[-1].cells))
    even = (count / len(data[-_SAMPLE_ROWS // 2 :]) if width > 1 else 0, numbers)
    if options.header is None or (options.names and options.header == "infer"):
        return None, (len(options.names or ()) in (width, data[-1].width), False, False, *even)
    if options.header != "infer" and (options.header or options.names):
        chosen = rows[min(options.header, len(rows) - 1)]
        return chosen, (False, False, len(chosen.cells) == width > 1, *even)

    def score(row: Record) -> tuple[bool, bool, bool]:
        named = _names_positions(row, options)
        is_as_wide = len(row.cells) == width or row.width == data[-1].width == width - 1
        fits = is_as_wide and row.filled * 2 > data[-1].width > 1 and (named or not row.has_numbers)
        return named and fits, named and (delimiter != SPACES or fits or width > 1), fits

    candidates = []
    for row in rows:  # only titles may precede the header: never what could be a row of data
        is_full = len(row.cells) == width and row.filled * 2 > width
        if (
            is_full
            and row.has_numbers
            and not score(row)[1]
            and (width > 2 or all(map(is_number, row.cells)))
        ):
            break
        if not _is_of_units(row) or score(row)[1]:
            candidates.append(row)
    if not any(any(score(row)) for row in candidates):
        candidates += _commented(lines, options.skip_lines, rows[0].line, delimiter, options)
    best = max(candidates, key=score, default=None)
    if best is None or (
        not any(score(best)) and (best.is_comment or best.has_numbers or best is not rows[0])
    ):
        return None, (False, False, False, *even)
    return best, (*score(best), *even)


def _commented(lines: list[str], start: int, end: int, delimiter: str, options: TextOptions) -> list[Record]:
    """The last comments before the rows, nearest first, as they would read without their mark."""
    found = []
    for number in islice((n for n in range(end - 1, start - 1, -1) if lines[n].strip()), _COMMENTS_TRIED):
        row = _uncommented(lines, number, delimiter, options)
        if row.filled and (not _is_of_units(row) or _names_positions(row, options)):
            found.append(row)
    return found


def _uncommented(lines: list[str], number: int, delimiter: str, options: TextOptions) -> Record:
    text = lines[number].lstrip().lstrip(options.comment or "#")
    return Record(number, number + 1, _cells(iter([text]), delimiter, options)[0] or [""], is_comment=True)


def _headless_layout(rows: list[Record], delimiter: str, options: TextOptions, where: object) -> TextLayout:
    """The layout of rows that have no header, with the names that were given for them."""
    first, start = rows[0], options.skip_lines
    fits = len(options.fallback_names) in (len(first.cells), first.width)
    if not (names := options.names or (options.fallback_names if fits else None)):
        if options.header is None:
            return TextLayout(delimiter, tuple(map(str, range(len(first.cells)))), start, has_header=False)
        if not any(row.numbers * 2 >= row.width > 1 or row.numbers > 1 for row in rows):
            raise NotATableError(
                f"{where} holds no table of delimited text. Name its format with --reader or, if it only "
                "lacks a header, its columns with --names."
            )
        raise DataError(
            f"{where} has no header: no row of column names before line {first.line + 1} matches its rows. "
            "Add one, or give the names with --names A,B,C (names)."
        )
    if options.is_named_by_flag:
        if not any(len(names) in (len(row.cells), row.width) for row in rows):
            raise DataError(
                f"--names gives {counted(len(names), 'name')}, and the rows of {where} have {rows[-1].width} "
                "fields. Give one for each. Between spaces, an angle such as 12 30 45 is three fields."
            )
        if tuple(cell.strip() for cell in first.cells[: len(names)]) == names:
            return TextLayout(delimiter, names, first.end)
        if not first.has_numbers and any(row.numbers > 1 for row in rows):
            raise DataError(
                f"Line {first.line + 1} of {where} is a header or a title. Use --rename in place of --names, "
                "or begin that line with #."
            )
    return TextLayout(delimiter, names, start, has_header=False)


def _past_units(lines: list[str], layout: TextLayout, header: Record, options: TextOptions) -> TextLayout:
    """Take a row of units from under the header, as VizieR and spreadsheets write one, and any ruler."""
    row = next(records(lines, layout.first_line, layout.delimiter, options), None)
    if header.is_comment and "".join(lines[header.end : header.end + 1]).lstrip().startswith("#"):
        commented = _uncommented(lines, header.end, layout.delimiter, options)
        row = (
            commented
            if commented.filled
            and not _RULER.fullmatch(lines[header.end].strip("# \t"))
            and _is_of_units(commented)
            else row
        )
    if row and _is_of_units(row):
        cells: Sequence[str] = row.cells
        if layout.delimiter == SPACES:  # a unit may hold a space, and a column with none has no cell
            cells = re.findall(r"\([^()]*\)(?!\S)|\[[^][]*\](?!\S)|\S+", lines[row.line].lstrip("# \t"))
        if layout.delimiter == SPACES and len(cells) != len(layout.names):
            above, below = (re.sub(r"^(\s*)#", r"\1 ", lines[each.line]) for each in (header, row))
            cells = _units_by_place(lines[header.line] if layout.names[0] == "#" else above, below)
        units = tuple(re.sub(r"^\((.*)\)$|^\[(.*)\]$|^-+$", r"\1\2", cell.strip()) for cell in cells)
        layout = replace(layout, first_line=row.end, units=units)
    first = layout.first_line
    while first < len(lines) and (not lines[first].strip() or _RULER.fullmatch(lines[first])):
        first += 1
    return replace(layout, first_line=first)


def _is_of_units(row: Record) -> bool:
    cells = [cell.strip() for cell in row.cells if cell.strip()]
    has_angles = sum(bool(_ANGLE_UNIT.fullmatch(cell)) for cell in cells) >= 2
    return not row.has_numbers and (has_angles or all(map(_ANY_UNIT.fullmatch, cells)))


def _units_by_place(header: str, line: str) -> tuple[str, ...]:
    units = list(re.finditer(r"\([^()]*\)|\[[^][]*\]|\S+( \S+)*", line))
    return tuple(
        next((unit[0] for unit in units if unit.start() < name.end() and name.start() < unit.end()), "")
        for name in re.finditer(r"\S+", header)
    )


def _fitted(lines: list[str], layout: TextLayout, header: Record | None, options: TextOptions) -> TextLayout:
    """The layout with what only the rows show: a trailing delimiter, padding, and the decimal mark."""
    delimiter, names = layout.delimiter, list(layout.names)
    rows = list(islice(records(lines, layout.first_line, delimiter, options), _SAMPLE_ROWS))
    widths = {len(row.cells) for row in rows}
    if widths == {len(names) + 1} and not any(row.cells[-1].strip() for row in rows):
        names.append("")
    elif widths == {len(names) - 1} and not names[-1]:
        names.pop()
    gutters: tuple[int, ...] = ()
    if delimiter == SPACES and header and not header.is_comment and rows:
        is_ruled = any(_RULER.fullmatch(line) for line in lines[header.end : layout.first_line])
        if is_ruled or widths != {len(names)}:
            gutters = _gutters(lines, header, layout.first_line, len(names))
    shown = lines[header.line] if header and not header.is_comment and not options.names else ""
    padded = (
        options.padded or bool(gutters) or (delimiter != SPACES and _is_padded(shown, lines, rows, delimiter))
    )
    cells = [cell.strip() for row in rows for cell in row.cells]
    return replace(
        layout,
        names=tuple(name or f"{UNNAMED}{number}" for number, name in enumerate(names)),
        padded=padded,
        gutters=gutters,
        decimal_comma=options.decimal == "," if options.decimal else _has_decimal_comma(cells, delimiter),
    )


def _is_padded(header: str, lines: list[str], rows: list[Record], delimiter: str) -> bool:
    """Whether spaces stand beside the delimiters of the header and rows, or around the rows' numbers."""
    mark = re.escape(delimiter)
    beside = re.compile(f"{mark} | {mark}")
    sample = [re.sub(r'"[^"]*"', "x", lines[row.line]) for row in rows[:5]]
    if not sample or not all(map(beside.search, sample)):
        return False
    around_number = re.compile(rf"(^|{mark})( +[-+\d.]+ *|[-+\d.]+ +)({mark}|$)")
    return bool(beside.search(re.sub(r'"[^"]*"', "x", header))) or all(map(around_number.search, sample))


def _gutters(lines: list[str], header: Record, first_line: int, width: int) -> tuple[int, ...]:
    """Between each two names of an aligned header, a place that is blank in every line, if that is clear."""
    rulers = [line for line in lines[header.end : first_line] if _RULER.fullmatch(line)]
    sample = [line for line in lines[first_line : first_line + 1000] if not line.lstrip().startswith("#")]
    words = list(re.finditer(r"\S+", lines[header.line]))
    if len(words) != width or any("\t" in line or '"' in line[:1] for line in sample):
        return ()
    taken = {place for line in (*rulers, *sample) for place, mark in enumerate(line) if not mark.isspace()}
    gutters = []
    for left, right in pairwise(words):
        between = "".join("x" if place in taken else " " for place in range(left.end(), right.start()))
        gaps = sorted(re.finditer(" +", between), key=lambda gap: -len(gap[0]))
        if not gaps or (len(gaps) > 1 and len(gaps[0][0]) == len(gaps[1][0])):
            return ()
        gutters.append(left.end() + (gaps[0].start() + gaps[0].end() - 1) // 2)
    return tuple(gutters)


def _has_decimal_comma(cells: list[str], delimiter: str) -> bool:
    with_comma = [cell for cell in cells if "," in cell and is_number(cell)]
    if not with_comma:
        return False
    with_point = [cell for cell in cells if "." in cell and is_number(cell)]
    if any(not re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell) for cell in with_point):
        return False
    could_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma)
    return not could_be_thousands or (delimiter == ";" and not with_point)
