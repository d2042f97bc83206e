"""The second reading of a program: its cycles and bytes, with no values."""
