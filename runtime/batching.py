"""Batching: which part of a call's arguments each replica gets in each iteration."""

from dataclasses import dataclass

from ..compiler.frontend.arguments import Arguments


@dataclass(frozen=True)
class Batching:
    iterations: int
    replicas: int
    input_groups: tuple[int, ...] = ()  # each replica's group, if some get the same micro-batch

    @property
    def groups(self) -> int:
        return len(set(self.input_groups)) or self.replicas

    @property
    def micro_batches(self) -> int:
        """The parts that a call is cut into."""
        return self.iterations * self.groups

    def inputs(self, arguments: Arguments, iteration: int, replica: int) -> Arguments:
        group = self.input_groups[replica] if self.input_groups else replica
        return arguments.micro_batch(iteration * self.groups + group, self.micro_batches)
