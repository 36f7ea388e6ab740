"""Tell whether a swap that was cut short is the work of the command that is running now."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from hats_core.dataset import find_properties
from hats_core.errors import HatsError
from hats_core.shuffle import digest
from hats_core.storage import Location
from hats_import.arguments.collection import CollectionArguments
from hats_import.arguments.inputs import InputArguments
from hats_import.arguments.runtime import DerivedArguments, JobArguments
from hats_import.readers.discovery import discover

_IRRELEVANT = {"_default_margin", *(each.name for each in fields(JobArguments))}


def identity(arguments: JobArguments, own_folders: tuple[Location, ...]) -> str:
    """A digest of a job's settings and of its input as it is now, whatever resources it is given."""
    names = [each.name for each in fields(arguments) if each.name not in _IRRELEVANT]
    settings = _plain([{name: getattr(arguments, name) for name in names}, arguments._row_groups()])
    return digest(type(arguments), settings, _input(arguments, own_folders))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str) and "://" in value:
        with suppress(HatsError):
            return Location.of(value).identity
    is_value = isinstance(value, str | int | float | os.PathLike | Location)
    return str(value) if is_value else type(value).__name__


def _input(arguments: JobArguments, own_folders: tuple[Location, ...]) -> Any:
    with suppress(HatsError):  # the build says what is wrong with it
        if isinstance(arguments, CollectionArguments):
            arguments = arguments._main().arguments
        if isinstance(arguments, InputArguments):
            return [(f.location.identity, f.info) for f in discover(arguments._input_spec(own_folders)).files]
        if isinstance(arguments, DerivedArguments):
            return find_properties(arguments._input())[1]
    return None
