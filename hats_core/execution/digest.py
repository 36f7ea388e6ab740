"""A short name for all that decides a result, the same in every process.

Equal digests must mean equal work. So a user's function counts by its code and by the values that it
reaches, and a value that cannot be described gets a name that never recurs: its work is then done again.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pickle import dumps
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core._version import __version__
from hats_core.storage import Location

#: For the values of a type, what stands for each in a digest.
Substitutes = Mapping[type, Callable[[Any], object]]

_PLAIN = (str, int, float, bool, type(None))


def digest(*parts: object, substitutes: Substitutes | None = None) -> str:
    """Credentials play no part in it. An object with a `fingerprint` property counts by that alone."""
    described = _Describer(substitutes or {}).describe((__version__, parts))
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]


@cache
def is_users_module(name: str | None) -> bool:
    """Whether a module is the caller's own, and so may be edited or be missing on another machine."""
    if (name or "").partition(".")[0] in ("hats_core", "hats_import", *sys.stdlib_module_names):
        return False
    file = getattr(sys.modules.get(name or ""), "__dict__", {}).get("__file__") or ""
    installed = tuple(path for key, path in sysconfig.get_paths().items() if "lib" in key)
    return not file.startswith(installed) and not {"site-packages", "dist-packages"} & set(file.split(os.sep))


def _hash(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Describer:
    """Turns values into lists of plain ones."""

    def __init__(self, substitutes: Substitutes) -> None:
        self._substitutes = substitutes
        self._within: list[int] = []

    def describe(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) in self._within:
            return ["cycle", self._within.index(id(value))]
        self._within.append(id(value))
        parts = self._parts(value)
        found = parts if isinstance(parts, str) else [self.describe(part) for part in parts]
        self._within.pop()
        return found

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind in self._substitutes:
            return [kind, self._substitutes[kind](value)]
        if isinstance(value, FunctionType | MethodType | CodeType | ModuleType | partial | type):
            return self._code_parts(value)
        if is_users_module(kind.__module__) and hasattr(value, "__dict__"):
            return [
                kind,
                vars(value),
                *([list(value)] if isinstance(value, list | tuple | dict | set) else []),
            ]
        if isinstance(getattr(kind, "fingerprint", None), property):
            return [kind, value.fingerprint]
        if isinstance(value, Location):
            return value.identity
        if dataclasses.is_dataclass(value):
            return [kind, *(getattr(value, each.name) for each in dataclasses.fields(value))]
        if isinstance(value, tuple):
            return value
        if isinstance(value, Mapping):
            return ["mapping", *value.items()]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(json.dumps(self.describe(each)) for each in value)]
        return _data_hash(value)

    def _code_parts(self, value: Any) -> Any:
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
        if isinstance(value, ModuleType):
            return [value.__name__, str(vars(value).get("__version__"))]
        name = f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, type):
            if not is_users_module(value.__module__):
                return name
            members = {
                key: getattr(member, "fget", None) or getattr(member, "__func__", member)
                for key, member in vars(value).items()
                if not key.startswith(("__", "_abc")) or isinstance(member, FunctionType)
            }
            return [name, value.__bases__, members]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        if not is_users_module(value.__module__):
            return [name, value.__code__.co_firstlineno, cells]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, _globals_used(value)]


def _globals_used(function: FunctionType) -> list[tuple[str, object]]:
    """The globals that a function names, and what it may take from the user's modules among them."""
    names = sorted(set(_names_in(function.__code__)))
    spaces, used = [function.__globals__], []
    for space in spaces:
        for name in filter(space.__contains__, names):
            used.append((name, value := space[name]))
            is_own = isinstance(value, ModuleType) and is_users_module(value.__name__)
            if is_own and not any(vars(value) is each for each in spaces):
                spaces.append(vars(value))
    return used


def _data_hash(value: Any) -> str:
    if isinstance(value, bytes):
        return _hash(value)
    if isinstance(value, pa.Schema):
        return _hash(value.serialize())
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{_hash(value.tobytes())}"
    if isinstance(value, pa.Table):  # a slice would be pickled with all that it was cut from
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value)
        return _hash(sink.getvalue())
    try:
        return _hash(dumps(value))
    except Exception:  # whatever a user's object raises
        return os.urandom(16).hex()
