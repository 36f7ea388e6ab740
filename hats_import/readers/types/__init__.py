"""One type for each column over all inputs, and casts that change no value."""
