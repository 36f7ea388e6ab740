"""pandas, Astropy and nested columns, to and from Arrow."""
