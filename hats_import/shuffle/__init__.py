"""Sort rows out of core: write sorted runs, then merge any range of keys from them.

It knows a sort key and ranges of it, and nothing of tiles, margins or indexes.
"""

from hats_import.shuffle.keys import Key, KeyRange, Ordering, is_sortable, key_of
from hats_import.shuffle.levels import narrowed
from hats_import.shuffle.merge import merged
from hats_import.shuffle.ranges import Share, even_cuts, shares
from hats_import.shuffle.runs import Run, RunFile, RunWriter, table_from_text, table_to_text
from hats_import.shuffle.workspace import Outputs, Sizing, Workspace, digest

__all__ = [
    "Key",
    "KeyRange",
    "Ordering",
    "Outputs",
    "Run",
    "RunFile",
    "RunWriter",
    "Share",
    "Sizing",
    "Workspace",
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
