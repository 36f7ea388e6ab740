"""Pictures and summary pages of catalogs."""
