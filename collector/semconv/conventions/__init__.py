"""One module per attribute convention. Each defines `CONVENTION`, and `registry` discovers it."""
