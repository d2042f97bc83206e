"""Turns a trace into a Profile, and that into something to read."""
