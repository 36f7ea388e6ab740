"""Where rows lie on the sky: their position columns, and the frames and notations that those come in."""
