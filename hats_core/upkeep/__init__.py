"""Commands on a stored catalog that read no input and sort no rows."""

from hats_core.upkeep.copying import Copied, copy_catalog
from hats_core.upkeep.describing import set_metadata
from hats_core.upkeep.versions import Pruned, Version, history, prune, rollback

__all__ = ["Copied", "Pruned", "Version", "copy_catalog", "history", "prune", "rollback", "set_metadata"]
