"""Ops that give their input, or a view of it, though their schema does not say so."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import check

ALIASES = {
    "eval": nn.Dropout().eval(),
    "no_chance": nn.Dropout(0.0),
    "in_place": nn.Dropout(inplace=True).eval(),
    "op": lambda x: torch.dropout(x, 0.5, train=False),
    "channels": nn.Dropout1d().eval(),
    "alpha": nn.AlphaDropout().eval(),
    "then_contiguous": lambda x: F.dropout(x[:, :2], 0.5, False).contiguous(),
    "then_transposed": lambda x: F.dropout(x, 0.5, False).t_(),
    "unsafe_chunk": lambda x: x.unsafe_chunk(2, dim=1)[1],
    "unsafe_split": lambda x: torch.unsafe_split(input=x, split_size=1)[1],
    "unsafe_sizes": lambda x: torch.unsafe_split_with_sizes(x, [1, 2])[1],
    "conj_physical": torch.conj_physical,
}


class Skip(nn.Module):
    def __init__(self, alias):
        super().__init__()
        self.alias = alias

    def forward(self, x):
        kept = x * 2
        return self.alias(kept).relu_(), kept


@pytest.mark.parametrize("name", ALIASES)
def test_a_later_change_reaches_the_other_readers(name):
    check(Skip(ALIASES[name]), torch.randn(3, 4), tolerance=0)


@pytest.mark.parametrize(("chance", "is_training"), [(0.5, False), (0.0, True)])
def test_native_dropout_always_copies(chance, is_training):
    check(Skip(lambda x: torch.native_dropout(x, chance, is_training)[0]), torch.randn(3, 4), tolerance=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_also_in_a_script_and_an_exported_program():
    model, x = Skip(nn.Dropout()).eval(), torch.randn(3, 4)
    check(torch.jit.script(model), x, tolerance=0)
    check(torch.export.export(model, (x,)).module(), x, tolerance=0)


def test_a_librarys_op_of_the_same_name_is_its_own():
    library = torch.library.Library("test_aliases", "DEF")
    library.define("dropout(Tensor x, float p, bool train) -> Tensor")
    library.impl("dropout", lambda x, p, train: x * p, "CompositeImplicitAutograd")
    check(lambda x: torch.ops.test_aliases.dropout(x, 0.5, False), torch.randn(3))
