"""Builds each op of the graph as exchanges and vertices."""
