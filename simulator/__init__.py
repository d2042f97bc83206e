"""Runs a Program: the chip in Cython, and the system around it in SimPy."""
