"""Turns a model into a Program. `pipeline.py` names the stages in order."""
