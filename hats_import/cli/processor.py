"""NumPy's settings for this processor, in a process that runs one build.

They can change the last bit of a sine, so queries, which sort little, do without them.
"""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_ZEN_4 = re.compile(r"AuthenticAMD\ncpu family\s*: 25\n.*\bavx512f\b", re.DOTALL)
_AVX_512 = "X86_V4 AVX512_ICL AVX512_SPR"  # as NumPy 2.4 names them; an older one passes over the first


def suit_processor() -> None:
    """Once NumPy is imported it is too late, and would only make Ray's workers differ from this process."""
    if "numpy" in sys.modules:
        return
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        os.environ.update(numpy_settings(file.read(4096), os.environ))


def numpy_settings(processor: str, environment: Mapping[str, str]) -> dict[str, str]:
    """On AMD's Zen 4, NumPy sorts four times as fast without AVX-512. A user's own choice stands."""
    is_chosen = "NPY_DISABLE_CPU_FEATURES" in environment or "NPY_ENABLE_CPU_FEATURES" in environment
    return {"NPY_DISABLE_CPU_FEATURES": _AVX_512} if _ZEN_4.search(processor) and not is_chosen else {}
