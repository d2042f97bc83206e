"""Which chip runs which part of a model: blocks, strategies, and the automatic split."""
