"""Checks on the descriptive properties that a provider adds to a catalog."""

import math
import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

from hats_core.errors import ArgumentError, HatsWarning, listed, require_columns
from hats_core.format.properties import Properties, to_text, words
from hats_core.sky.frames import FRAMES

REGIMES = ("Radio", "Millimeter", "Infrared", "Optical", "UV", "EUV", "X-ray", "Gamma-ray")
STATUS_GROUPS = (
    ("private", "public"),
    ("main", "mirror", "partial"),
    ("clonable", "unclonable", "clonableOnce"),
)
_COLUMN_LISTS = ("hats_cols_default", "hats_cols_survey_id")
_IDENTIFIERS = ("creator_did", "addendum_did", "publisher_id")
_URLS = (
    *("hats_progenitor_url", "hats_service_url", "hats_successor_url"),
    *("bib_reference_url", "obs_copyright_url"),
)
_FREE_TEXT = (
    *("hats_creator", "hats_copyright", "hats_data_semver", "hats_successor_description"),
    *("obs_title", "obs_description", "obs_ack", "obs_copyright", "obs_regime", "hats_status"),
    *("bib_reference", "data_ucd", "prov_progenitor", "addendum_description", "t_min", "t_max"),
)
_KNOWN = (*Properties.fields().values(), *_IDENTIFIERS, *_URLS, *_FREE_TEXT)
# What a build works out from the data, where a provider's own value could only make the catalog wrong.
_CONSTRUCTED = (
    *("total_rows", "order", "sky_fraction", "size_kb", "builder", "creation_date", "release_date"),
    *("version", "skymap_order", "skymap_alt_orders", "healpix_column", "healpix_order", "suffix"),
    *("product_type", "ra_column", "dec_column", "sort_columns", "margin_arcsec", "index_column"),
    *("margins", "indexes", "max_rows", "max_bytes", "primary_id", "primary_content", "primary_rows"),
)
_MJD_RANGE = (-100_000, 200_000)  # the years 1585 to 2406; a Julian date is far outside


def checked_properties(given: Mapping[str, Any] | None) -> Properties:
    """A provider's own keys in their standard spelling. Raises `ArgumentError` for a value that is wrong."""
    constructed = {key for name, key in Properties.fields().items() if name in _CONSTRUCTED}
    values = {}
    for key, value in (given or {}).items():
        if not isinstance(key, str) or not key.strip():
            raise ArgumentError(f"A property's key must be a text, not {key!r}.")
        if key in constructed:
            raise ArgumentError(f"The property {key} is set by the build, from its arguments. Leave it out.")
        if key not in _KNOWN and (close := get_close_matches(key.lower(), _KNOWN, 1, 0.85)):
            message = f"The property {key!r} is kept as given, but looks like {close[0]!r} misspelt."
            warnings.warn(message, HatsWarning, stacklevel=2)
        if value is not None:
            values[key] = _checked(key, to_text(value))
    if float(values.get("t_min", "-inf")) > float(values.get("t_max", "inf")):
        raise ArgumentError(f"t_min ({values['t_min']}) is after t_max ({values['t_max']}). Swap them.")
    properties = Properties(values)
    try:
        for name in Properties.fields():
            getattr(properties, name)
    except ValueError as error:
        raise ArgumentError(str(error).replace(" in the file", "")) from None
    return properties


def sound_properties(stored: Mapping[str, str]) -> dict[str, str]:
    """Those of another catalog's keys that pass the checks; a warning names each of the rest."""
    sound = {}
    for key, value in stored.items():
        try:
            sound[key] = _checked(key, value)
        except ArgumentError as error:
            warnings.warn(f"A property is not carried over: {error}", HatsWarning, stacklevel=3)
    return sound


def check_named_columns(properties: Properties, columns: Iterable[str]) -> None:
    """Raise unless the keys that list columns name real ones."""
    available = list(columns)
    for key in _COLUMN_LISTS:
        require_columns(words(properties.get(key, "")), available, f"the catalog, yet {key} names it")


def _checked(key: str, text: str) -> str:
    if key in _COLUMN_LISTS:
        return " ".join(words(text))
    if key == "obs_regime":
        return " ".join(_one_of(key, word, REGIMES) for word in words(text) or [text])
    if key == "hats_frame":
        return _one_of(key, text.strip(), FRAMES)
    if key == "hats_status":
        return _status(text)
    if key in ("t_min", "t_max"):
        _check_mjd(key, text)
    elif key in _IDENTIFIERS and not (text.startswith("ivo://") and len(text) > len("ivo://")):
        raise ArgumentError(f"{key} must be an IVOA identifier such as ivo://authority/name, not {text!r}.")
    elif key in _URLS:
        _check_url(key, text)
    return text


def _one_of(key: str, word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    if word.lower() not in by_lower:
        raise ArgumentError(f"{key} cannot be {word!r}. Choose from {listed(by_lower.values())}.")
    return by_lower[word.lower()]


def _status(text: str) -> str:
    chosen = [_one_of("hats_status", word, sum(STATUS_GROUPS, ())) for word in words(text)]
    for group in STATUS_GROUPS:
        if len(set(chosen) & set(group)) > 1:
            raise ArgumentError(f"hats_status takes at most one of {listed(group)}, but is {text!r}.")
    return " ".join(chosen)


def _check_mjd(key: str, text: str) -> None:
    try:
        day = float(text)
    except ValueError:
        day = math.nan
    if not _MJD_RANGE[0] <= day <= _MJD_RANGE[1]:
        raise ArgumentError(f"{key} must be a modified Julian date such as 58849.5, not {text!r}.")


def _check_url(key: str, text: str) -> None:
    try:
        parts = urlsplit(text)
        sound = parts.scheme and parts.netloc and len(text.split()) == 1
    except ValueError:
        sound = False
    if not sound:
        raise ArgumentError(f"{key} must be a URL such as https://example.org/survey, not {text!r}.")
    if parts.password:
        raise ArgumentError(f"{key} holds a password, which would be published. Take it out.")
