"""Attention in blocks, and the key-value caches that it reads."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tilesim
from support import check, chip, chip_cycles, figures, kinds


def tight():
    """The scores of a few thousand pairs exceed its proportion."""
    return chip(3, 0.015)


def written_out(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def by_einsum(q, k, v):
    return torch.einsum("bhqk,bhkd->bhqd", torch.einsum("bhqd,bhkd->bhqk", q, k).softmax(-1), v)


def by_linear(q, k, v):
    return F.linear(q, k[0, 0]).softmax(-1) @ v


def between_pixels(q, k, v):
    return v.mT @ (q @ k.mT).softmax(-1).mT


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def with_own_mask(q, k, v):
    later = torch.arange(q.shape[-2])[:, None] < torch.arange(k.shape[-2])
    return (q @ k.mT).masked_fill(later, -math.inf).softmax(-1) @ v


def macs(profile):
    return sum(op["macs"] for op in profile["ops"])


@pytest.mark.parametrize(
    "attention",
    [
        F.scaled_dot_product_attention,
        written_out,
        by_einsum,
        by_linear,
        between_pixels,
        causal,
        with_own_mask,
    ],
)
def test_every_way_to_write_it_is_cut(attention):
    q, (k, v) = torch.randn(2, 3, 37, 8), torch.randn(2, 2, 3, 29, 8)
    assert kinds(check(attention, q, k, v, options=tight())).count("matmul") > 2
    assert kinds(check(attention, q, k, v)).count("matmul") == 2


@pytest.mark.filterwarnings("ignore:No plan for")
@given(st.data(), st.sampled_from(["none", "causal", "bool", "float"]))
def test_any_heads_lengths_and_masks(data, masking):
    batch, heads, group = (data.draw(st.integers(1, 3)) for _ in range(3))
    queries, keys = data.draw(st.integers(1, 50)), data.draw(st.integers(20, 70))
    q, (k, v) = torch.randn(batch, heads * group, queries, 4), torch.randn(2, batch, heads, keys, 4)
    shape = [data.draw(st.sampled_from([1, size])) for size in q.shape[:3]]
    masks = {"bool": [torch.rand(*shape, keys) > 0.3], "float": [torch.randn(*shape, keys)]}.get(masking, [])

    def attention(*inputs):
        return F.scaled_dot_product_attention(*inputs, is_causal=masking == "causal", enable_gqa=True)

    check(attention, q, k, v, *masks, options=tight())


def test_a_causal_block_of_one_query():
    assert kinds(check(causal, *torch.randn(3, 32, 4, 8, 4), options=chip(2, 0.008))).count("matmul") > 14


@pytest.mark.parametrize(("batch", "heads", "group"), [(1, 2, 3), (2, 3, 4), (3, 1, 2)])
def test_heads_that_share_expanded_keys_cost_what_grouped_heads_do(batch, heads, group):
    def expanded(q, *shared):
        return written_out(q, *(x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in shared))

    q, (k, v) = torch.randn(batch, heads * group, 3, 8), torch.randn(2, batch, heads, 50, 8)
    plans = [op["plan"] for op in check(expanded, q, k, v).profile().to_dict()["ops"] if op["macs"]]
    assert [own["block"]["groups"] * own["split"]["groups"] < batch * heads * group for own in plans] == [
        True
    ] * 2


def test_weights_that_are_also_returned_stay_whole():
    def attention(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    assert kinds(check(attention, *torch.randn(3, 2, 3, 37, 8), options=tight())).count("matmul") == 2


def test_each_block_drops_its_own_weights():
    def attention(q, v):
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.5)

    executor = tilesim.inferenceModel(attention, tight())
    kept = executor(torch.zeros(1, 6, 40, 4), torch.eye(40).expand(1, 6, 40, 40)) > 0
    assert kinds(executor).count("matmul") > 2
    assert kept.float().mean().item() == pytest.approx(0.5, abs=0.03)
    assert len(kept.flatten(0, 2).unique(dim=0)) == 6 * 40


@pytest.mark.usefixtures("_without_audit")
def test_blocks_that_are_wholly_masked_are_skipped():
    inputs = [torch.empty(1, 1, 4096, 32, device="meta")] * 3
    whole, masked = (figures(f, *inputs, options=chip(32)) for f in (F.scaled_dot_product_attention, causal))
    assert (whole["fits"], masked["fits"]) == (True, True)
    assert macs(masked) < 0.6 * macs(whole)
    assert chip_cycles(masked) < chip_cycles(whole)


class Decoder(nn.Module):
    def __init__(self, write, shape=(2, 4, 256, 32)):
        super().__init__()
        self.write = write
        self.register_buffer("keys", torch.randn(shape))
        self.register_buffer("values", torch.randn(shape))

    def forward(self, q, k, v, position):
        self.write(self.keys, position, k)
        self.write(self.values, position, v)
        return F.scaled_dot_product_attention(q, self.keys, self.values)


WRITES = {
    "index_copy": lambda cache, position, new: cache.index_copy_(2, position, new),
    "index_put": lambda cache, position, new: cache.__setitem__((slice(None), slice(None), position), new),
    "slice": lambda cache, _, new: cache[:, :, 7:8].copy_(new),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_cache_stays_where_attention_reads_it(write):
    ours, theirs = Decoder(WRITES[write]), Decoder(WRITES[write])
    theirs.load_state_dict(ours.state_dict())
    executor = tilesim.inferenceModel(ours, chip(16))
    for position in (5, 255, 0):
        inputs = *torch.randn(3, 2, 4, 1, 32), torch.tensor([position])
        torch.testing.assert_close(executor(*inputs), theirs(*inputs), rtol=1e-4, atol=1e-4)
    assert sum(op["exchange_bytes"] for op in executor.profile().to_dict()["ops"]) < ours.keys.nbytes / 4


def test_a_cache_stays_for_many_new_tokens():
    inputs = *torch.ones(3, 2, 4, 32, 32), torch.arange(32)
    ops = figures(Decoder(WRITES["index_copy"], (2, 4, 2048, 32)), *inputs, options=chip(64))["ops"]
    assert "update" not in [op["kind"] for op in ops]


def test_a_tied_embedding_lies_where_the_head_reads_it():
    table = nn.Embedding(9001, 96)

    def step(token):
        return table(token) @ table.weight.T

    gather, head = check(step, torch.tensor([9000]), options=chip(300)).profile().to_dict()["ops"]
    assert gather["exchange_bytes"] + head["exchange_bytes"] < table.weight.nbytes / 10
    # The finds of so many tiles are summed in two stages.
    assert gather["plan"]["split"]["rows"] > 250
    assert gather["cycles_by_phase"]["sync"] == 3 * tilesim.Target.load().sync_cycles
