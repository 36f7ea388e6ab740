"""Which columns of a table hold its positions, and in what frame."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from hats_core.errors import ArgumentError, DataError, listed, require_columns

Pair = tuple[str, str]

_LONGEST_NAME = 100  # of a position column
_BRACKETS = re.compile(r"[\s_]*[(\[]([^()\[\]]*)[)\]]\s*$")
_UNIT_SUFFIX = re.compile(r"[\s_]?(deg(?:rees)?|rad(?:ians)?|hours?|hourangle|hrs|hms|dms)$", re.IGNORECASE)
_HOURS_MARK = re.compile(r"(?i)(?:^|[^a-z]|ra|dec?)(h|hrs?|hours?)(?![a-z])")
# Endings that are a unit only where a right ascension has the one and its declination the other, or none.
_SHORT_UNIT = re.compile(r"(?:(?<=ra)|(?<=2000))_?hr?$|(?:(?<=de)|(?<=dec)|(?<=2000))_?d$")
_CORNER = re.compile(r"bbox|corner|vertex|(^|_)(ll|lr|ul|ur|bl|br|tl|tr|min|max)(_|$)|(min|max)$")
_CENTRE = re.compile(r"(sky)?(centroid|center|centre|cen)ra|ra_?(centroid|center|centre|cen)")
_OLD_EQUINOX = re.compile(r"19[05]0|1875")
_LONGITUDE = re.compile(r"right_?ascension|alpha|ra")
_LATITUDES = ("dec", "de", "decl", "declination", "delta")
# What may stand around `ra` and `dec` in the name of a table's main position.
_USUAL = re.compile(r"(coord|obj|object|target|s)?(ra|rightascension|alpha)(win)?(mean)?(j?2000|icrs)?(deg)?")
_USUAL_LATITUDE = re.compile(_USUAL.pattern.replace("ra|rightascension|alpha", "|".join(_LATITUDES)))
# What marks a pair as something else than a position in today's frames.
_OTHER = re.compile(r"err|sig|std|unc|ivar|cov|corr|off|diff|pm|^(e|d|s|mu|delta)_?$|^_?(e|[dhms])$")
POSITION_UCDS = {
    "equatorial": ("pos.eq.ra", "pos.eq.dec"),
    "galactic": ("pos.galactic.lon", "pos.galactic.lat"),
    "ecliptic": ("pos.ecliptic.lon", "pos.ecliptic.lat"),
}
_OLD_UCDS = {"pos_eq_ra_main": "pos.eq.ra;meta.main", "pos_eq_dec_main": "pos.eq.dec;meta.main"}
_FRAME_NAMES = {
    "galactic": [("glon", "glat"), ("gallon", "gallat"), ("gall", "galb"), ("l", "b")],
    "ecliptic": [("elon", "elat"), ("ecllon", "ecllat")],
}


def find_position_columns(schema: pa.Schema, ra: str | None = None, dec: str | None = None) -> Pair:
    """The names of the longitude and latitude columns: those given, else found by UCD or by name.

    Raises `DataError`, listing the candidates, unless one pair stands out.
    """
    require_columns([name for name in (ra, dec) if name], schema.names, "the input")
    if ra and ra == dec:
        raise ArgumentError(f"{ra!r} is named as both coordinates. Name two columns with --ra and --dec.")
    if ra and dec:
        return ra, dec
    pairs = position_candidates(schema)
    if ra or dec:
        partners = [
            pair for tier in _by_likelihood(schema) for pair in tier if ra == pair[0] or dec == pair[1]
        ]
        pairs = (
            partners[:1]
            or [(ra or lon, dec or lat) for lon, lat in pairs]
            or _with_lone_partner(schema, ra, dec)
        )
    if len(pairs) == 1:
        return pairs[0]
    if pairs:
        raise DataError(
            f"Several pairs of columns could be the position: {listed(f'{a} and {b}' for a, b in pairs)}. "
            "Choose one with --ra and --dec (ra_column and dec_column)."
        )
    raise DataError(
        f"No position columns were recognised among {listed(schema.names, 30)}. "
        "Name them with --ra and --dec (ra_column and dec_column). If one column holds both, name it twice."
    )


def _with_lone_partner(schema: pa.Schema, ra: str | None, dec: str | None) -> list[Pair]:
    """The one coordinate that was named, with each column whose own name is a usual one for the other."""
    usual = _USUAL_LATITUDE if ra else _USUAL
    names = [name for name in schema.names if name not in (ra, dec) and usual.fullmatch(_squeezed(name))]
    return [(ra or name, dec or name) for name in names]


def position_candidates(schema: pa.Schema) -> list[Pair]:
    """The pairs of columns that are most likely the position, and equally so."""
    return _without_corners(next((pairs for pairs in _by_likelihood(schema) if pairs), []))


def _without_corners(pairs: list[Pair]) -> list[Pair]:
    """The corners of a source's box are not its position, and its centroid is."""
    centres = [pair for pair in pairs if _CENTRE.fullmatch(_squeezed(pair[0]))]
    rest = [pair for pair in pairs if not _CORNER.search(_plain(pair[0].replace(".", "_")))]
    # Beside a centre, numbered pairs are corners too; and other kinds of centroid are its variants.
    if len(centres) == 1 and all(re.search(r"cen|ra_?\d$", pair[0].lower()) for pair in rest):
        return centres
    return rest or pairs


def position_frame(schema: pa.Schema, ra: str, dec: str) -> str | None:
    """`galactic` or `ecliptic`, if the UCDs or names of these columns say so."""
    for frame, names in _FRAME_NAMES.items():
        if (
            ucd_words(schema.field(ra))[0] == POSITION_UCDS[frame][0]
            or (_squeezed(ra), _squeezed(dec)) in names
        ):
            return frame
    return None


def find_main_pair(schema: pa.Schema, frame: str) -> Pair | None:
    """The one pair of columns whose UCDs mark it as the main position in a frame."""
    pairs = _tagged_pairs([field for field in schema if "meta.main" in ucd_words(field)], frame)
    return pairs[0] if len(pairs) == 1 else None


def unit_in_name(name: str) -> str | None:
    """What a name such as `RA (deg)` has in brackets, or the unit in which one such as `ra_rad` ends."""
    return match[1].strip() if (match := _BRACKETS.search(name) or _UNIT_SUFFIX.search(name)) else None


def is_named_in_hours(ra: str, dec: str) -> bool:
    """Whether a name such as `ra_h` says hours. Beside `dec_h`, its letter is more likely a band."""
    return bool(_HOURS_MARK.search(ra)) and not _HOURS_MARK.search(dec)


def named_pairs(names: Iterable[str], *, any_units: bool = False) -> list[Pair]:
    """Names that differ only in that one has `ra` where the other has `dec`, however those are spelt.

    With `any_units` they may also end in different units, as `ra_hms` and `dec_dms` do.
    """
    by_plain: dict[str, list[str]] = {}
    for name in names:
        if len(name) <= _LONGEST_NAME and not _OLD_EQUINOX.search(name):
            plain = _SHORT_UNIT.sub("", _UNIT_SUFFIX.sub("", _plain(name))) if any_units else _plain(name)
            by_plain.setdefault(plain, []).append(name)
    pairs = []
    for plain, longitudes in by_plain.items():
        for match in _LONGITUDE.finditer(plain):
            before, after = plain[: match.start()], plain[match.end() :]
            if before == "s_" or not (_OTHER.search(f"{before}{after}") or _OTHER.search(before)):
                latitudes = [name for word in _LATITUDES for name in by_plain.get(before + word + after, [])]
                pairs += [(lon, lat) for lon in longitudes for lat in latitudes]
    return pairs


def _by_likelihood(schema: pa.Schema) -> Iterator[list[Pair]]:
    fields = [field for field in schema if not pa.types.is_nested(field.type)]
    named = named_pairs(field.name for field in fields)
    tagged = _tagged_pairs(fields, "equatorial")
    yield _tagged_pairs([field for field in fields if "meta.main" in ucd_words(field)], "equatorial")
    yield tagged if len(tagged) == 1 else []
    yield [pair for pair in named if _plain(pair[0]) == "ra"]
    yield [pair for pair in named if _USUAL.fullmatch(_squeezed(pair[0]))]
    yield [pair for pair in tagged if pair in named] or tagged
    yield [pair for pair in named if _USUAL.fullmatch(_UNIT_SUFFIX.sub("", _squeezed(pair[0])))]
    yield named or named_pairs((field.name for field in fields), any_units=True)
    short = (field.name for field in fields if len(field.name) <= _LONGEST_NAME)
    by_name = {_squeezed(name): name for name in short if name not in ("L", "B")}
    for frame, names in _FRAME_NAMES.items():
        yield _tagged_pairs(fields, frame)
        yield [(by_name[lon], by_name[lat]) for lon, lat in names if lon in by_name and lat in by_name]


def _tagged_pairs(fields: list[pa.Field], frame: str) -> list[Pair]:
    lons, lats = (
        [field.name for field in fields if ucd_words(field)[0] == word] for word in POSITION_UCDS[frame]
    )
    return (
        list(zip(lons, lats, strict=True))
        if len(lons) == len(lats)
        else [(lon, lat) for lon in lons for lat in lats]
    )


def ucd_words(field: pa.Field) -> list[str]:
    """The words of a column's UCD, in lower case."""
    text = (field.metadata or {}).get(b"ucd", b"").decode(errors="replace").lower().replace(" ", "")
    return _OLD_UCDS.get(text, text).split(";")


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", _BRACKETS.sub("", name).strip().lower().replace(".", ""))


def _squeezed(name: str) -> str:
    return _plain(name).replace("_", "")
