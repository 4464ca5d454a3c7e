"""Dense solves and searches that several kernel methods share."""
