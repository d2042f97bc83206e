"""Saved executables, and the cache of them. `docs/saving.md` describes the file."""
