"""The public settings. Making or changing them touches no file."""
