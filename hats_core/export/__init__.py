"""Rows as one file, in a format that other tools read."""
