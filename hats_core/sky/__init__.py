"""Geometry on the sphere: plain functions on arrays, with no I/O."""
