"""From the paths that a user gives to clean Arrow rows with their `_healpix_29`.

`plan_inputs` reads headers and samples. Workers read its splits with `SplitReading`. `InputPlan.settle`
takes their reports and gives the one schema, to which `conform` casts their rows. `load_input` does all that
in memory, for a small input.
"""

from hats_import.readers.base import InputReader
from hats_import.readers.cleaning import Piece
from hats_import.readers.loading import LoadedInput, load_input
from hats_import.readers.plan import InputPlan, plan_inputs
from hats_import.readers.reading import SplitReading
from hats_import.readers.registry import check_reader, get_file_reader
from hats_import.readers.spec import InputSpec
from hats_import.readers.splits import Split, SplitReport
from hats_import.readers.types.casts import conform

__all__ = [
    "InputPlan",
    "InputReader",
    "InputSpec",
    "LoadedInput",
    "Piece",
    "Split",
    "SplitReading",
    "SplitReport",
    "check_reader",
    "conform",
    "get_file_reader",
    "load_input",
    "plan_inputs",
]
