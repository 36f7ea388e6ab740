"""The files of a catalog, one kind to a module."""
