"""Runs compiled calls: the executors, and the torch side of the simulated chips."""
