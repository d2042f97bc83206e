"""Files and locks, for all layers."""
