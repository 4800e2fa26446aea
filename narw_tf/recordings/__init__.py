"""Which audio exists, whose it is, when it was made, and what of it counts as effort."""
