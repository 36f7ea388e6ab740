"""One module for each file format: its header, where it can be cut, and its rows as Arrow tables."""
