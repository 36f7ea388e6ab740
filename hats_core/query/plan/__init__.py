"""Plans: trees of sources and steps that can give their rows for any part of the sky."""
