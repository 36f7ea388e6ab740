"""Sort rows out of core: write sorted runs, then merge any range of keys from them.

It knows a sort key and ranges of it, and nothing of tiles, margins or indexes.
"""

from hats_core.execution.checkpoints import Checkpoints, Outputs, Sizing, digest
from hats_core.shuffle.keys import Key, KeyRange, Ordering, is_sortable, key_of
from hats_core.shuffle.levels import narrowed
from hats_core.shuffle.merge import merged
from hats_core.shuffle.ranges import Share, even_cuts, shares
from hats_core.shuffle.runs import RunFile, RunWriter, SortedRun, table_from_text, table_to_text

__all__ = [
    "Checkpoints",
    "Key",
    "KeyRange",
    "Ordering",
    "Outputs",
    "RunFile",
    "RunWriter",
    "Share",
    "Sizing",
    "SortedRun",
    "digest",
    "even_cuts",
    "is_sortable",
    "key_of",
    "merged",
    "narrowed",
    "shares",
    "table_from_text",
    "table_to_text",
]
