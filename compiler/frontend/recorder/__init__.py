"""Runs a model on fake tensors, which have no values, and records its ATen ops as a graph.

`recording` sees each torch function that the model calls, and `dispatch` each op that it leads to. `memory`
knows which tensors share storage, `tape` holds the ops in order, and `assembly` makes the graph of them.
"""
