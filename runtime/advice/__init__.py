"""Advice: changes that make a model fit or run faster. Each is tried by planning again."""
