"""The module path from which existing scripts import `VerificationArguments`."""

from hats_import.arguments.verification import VerificationArguments

__all__ = ["VerificationArguments"]
