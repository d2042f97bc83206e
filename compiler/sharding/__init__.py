"""Cuts tensors among the members of a group, which all run one program, and adds the collectives.

`rules` says how each op can be cut, `spread` follows one cut through the graph, and `rebuild` makes the
graph of a single member. Tensor parallelism and sharded optimizer state differ only in where they start.
"""

from .layers import GroupSizeError, shard_layers
from .replicas import shard_over_replicas

__all__ = ["GroupSizeError", "shard_layers", "shard_over_replicas"]
