"""Check a stored catalog from any writer, and report every problem as data."""

from hats_core.verification.catalogs import Scope, verify, verify_on
from hats_core.verification.report import CHECKS, Finding, Report

__all__ = ["CHECKS", "Finding", "Report", "Scope", "verify", "verify_on"]
