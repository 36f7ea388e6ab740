"""Delimited and aligned text: how a file is laid out, its cells, and the values that they spell."""
