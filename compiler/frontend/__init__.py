"""Captures a torch model as a graph. This is the only part of the compiler that imports torch."""
