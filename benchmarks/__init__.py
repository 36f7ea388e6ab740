"""Measurements of speed, memory and size. `python -m benchmarks --help` lists them."""
