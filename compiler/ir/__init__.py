"""The graph, its operations, and the plain data that goes with them."""
