"""What each kind of build does: how its rows are keyed, and how they are written."""
