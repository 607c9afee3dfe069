"""The arithmetic of a step. `reference` defines it, and `cpu` makes it fast."""
