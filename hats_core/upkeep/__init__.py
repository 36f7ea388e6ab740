"""Commands on a stored catalog that read no input and sort no rows."""

from hats_core.upkeep.versions import Pruned, Version, history, prune, rollback

__all__ = ["Pruned", "Version", "history", "prune", "rollback"]
