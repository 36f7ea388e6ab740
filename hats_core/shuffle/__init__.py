"""Sort rows out of core: write sorted runs, then merge any range of keys from them.

It knows a sort key and ranges of it, and nothing of tiles, margins or indexes.
"""

from hats_core.shuffle.groups import pair_chunks, regroup_by_key
from hats_core.shuffle.keys import Key, KeyRange, Ordering, is_sortable, key_of
from hats_core.shuffle.levels import reduce_fan_in
from hats_core.shuffle.merge import RunReader, merged
from hats_core.shuffle.ranges import Share, even_cuts, shares
from hats_core.shuffle.runs import RunFile, RunWriter, SortedRun, table_from_bytes, table_to_bytes

__all__ = [
    "Key",
    "KeyRange",
    "Ordering",
    "RunFile",
    "RunReader",
    "RunWriter",
    "Share",
    "SortedRun",
    "even_cuts",
    "is_sortable",
    "key_of",
    "merged",
    "pair_chunks",
    "reduce_fan_in",
    "regroup_by_key",
    "shares",
    "table_from_bytes",
    "table_to_bytes",
]
