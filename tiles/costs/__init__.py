"""The cost rules. Each takes its constants from a Target, and serves both planner and simulator.

Counts may be arrays, so that the planner can price all of its candidates in one call.
"""
