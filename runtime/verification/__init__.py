"""Compares a simulated call with CPU torch, and finds the first op that diverges."""
