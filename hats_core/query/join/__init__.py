"""Plans that pair the rows of two catalogs, by position or by key."""
