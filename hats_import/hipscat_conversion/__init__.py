"""A module path that scripts for hats-import use."""

from hats_import.hipscat_conversion.arguments import ConversionArguments
from hats_import.hipscat_conversion.run_conversion import run

__all__ = ["ConversionArguments", "run"]
