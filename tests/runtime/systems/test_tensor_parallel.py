"""Layers on groups of chips."""

import pytest
import torch
import transformers
from torch import nn

import poptorch
import tilesim
from support import check, chip, figures, kinds, small_cnn, stack
from system_support import gpt2, sentences, system
from training_support import Twins, ops_of


def group(size, tiles=7):
    return chip(tiles).setTensorParallel(size)


def weight_bytes(data):
    return sum(buffer["bytes"] for buffer in data["memory"]["buffers"] if buffer["category"] == "weight")


class FirstOutput(nn.Module):
    def __init__(self, network, *names):
        super().__init__()
        self.network, self.names = network.eval(), names

    def forward(self, words):
        return self.network(words, **dict.fromkeys(self.names, words))[0]


def bert():
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64, "num_hidden_layers": 2}
    return FirstOutput(transformers.BertModel(transformers.BertConfig(vocab_size=44, **sizes)))


def t5():
    sizes = {"d_model": 16, "d_kv": 4, "num_heads": 4, "d_ff": 32, "num_layers": 1}
    config = transformers.T5Config(vocab_size=44, use_cache=False, **sizes)
    return FirstOutput(transformers.T5Model(config), "decoder_input_ids")


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_column_split_and_a_row_split_need_one_all_reduce(size):
    model, x = nn.Sequential(nn.Linear(65, 240), nn.GELU(), nn.Linear(240, 67)), torch.randn(5, 65)
    executor = check(model, x, options=group(size))
    (collective,) = ops_of(executor, kind="collective")
    assert collective["plan"]["type"] == "all-reduce"
    assert weight_bytes(executor.profile().to_dict()) < 1.2 * weight_bytes(figures(model, x)) / size


@pytest.mark.parametrize(("make", "blocks"), [(bert, 4), (lambda: gpt2().eval(), 4), (t5, 5)])
@pytest.mark.parametrize("size", [2, 4])
def test_transformers(make, blocks, size):
    executor = check(make(), torch.randint(44, (2, 6)), options=group(size))
    assert blocks <= kinds(executor).count("collective") <= blocks + 3  # tables and heads add some


@pytest.mark.parametrize("size", [2, 4, 8])
def test_grouped_heads(size):
    """With more chips than heads of the keys, those are gathered."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=48, num_hidden_layers=1, use_cache=False, **sizes)
    executor = check(
        FirstOutput(transformers.LlamaModel(config)), torch.randint(48, (2, 5)), options=group(size)
    )
    assert kinds(executor).count("collective") == 3 + 2 * (size > 2)


def test_torchs_own_attention():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    assert kinds(check(layer, torch.randn(2, 5, 32), options=group(4))).count("collective") == 2


def test_convolutions():
    model, x = small_cnn()
    assert "collective" in kinds(check(model, x, options=group(2)))
    separable = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, groups=8), nn.ReLU(), nn.Conv2d(8, 5, 1))
    assert kinds(check(separable, x, options=group(4))).count("collective") == 1


def test_with_a_pipeline_and_replicas():
    options = group(2).deviceIterations(3).replicationFactor(2)
    data = check(stack(chips=2), torch.randn(12, 32), options=options).profile().to_dict()
    assert (len(data["cycles"]["chips"]), data["system"]["is_pipelined"]) == (8, True)


def test_with_the_automatic_split():
    data = check(stack(), torch.randn(2, 32), options=group(2).setChips(4)).profile().to_dict()
    assert (len(data["cycles"]["chips"]), len(data["system"]["stages"])) == (4, 2)


@pytest.mark.parametrize("replicas", [1, 2])
def test_training_a_transformer(replicas):
    Twins(gpt2(), options=system(2, replicas, group=2)).train(sentences(2 * replicas)).check(2e-4)


def test_an_index_outside_a_sharded_table_is_an_error():
    executor = check(nn.Embedding(40, 3), torch.tensor([0, 9, 10, 39]), options=group(4))
    with pytest.raises(tilesim.Error, match="index"):
        executor(torch.tensor([0, 9, 10, 40]))


def test_a_state_in_shards_is_changed_and_read_back():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(5, 16), nn.Linear(16, 5)
            self.register_buffer("total", torch.zeros(2, 16))

        def forward(self, x):
            return self.down(self.total.add_(self.up(x)))

    model, twin = Cached(), Cached()
    twin.load_state_dict(model.state_dict())
    executor = tilesim.inferenceModel(model, group(4))
    for x in torch.randn(3, 2, 5):
        torch.testing.assert_close(executor(x), twin(x))
    executor.copyWeightsToHost()
    torch.testing.assert_close(model.total, twin.total)


def test_a_vocabulary_that_no_chip_holds():
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(128_256, 4096), nn.Linear(4096, 128_256, bias=False)).half()
    data = figures(model, torch.zeros(1, 8, dtype=torch.long), options=tilesim.Options().setChips("auto"))
    assert data["fits"]
    assert len(data["cycles"]["chips"]) == 4
    assert "options.setTensorParallel(2)" in data["system"]["split"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: gpt2(heads=6), group(4), r"h\.0\.attn.*attention heads.*would work: 2, 3, 6\."),
        (lambda: nn.Embedding(35, 5), group(2), r"\[35, 5\].*would work: 5, 7, 35\."),
        (gpt2, group(4).setChips(6), r"setChips\(6\).*would work: 1, 2, 3, 6\."),
    ],
)
def test_a_size_that_does_not_divide(model, options, message):
    with pytest.raises(tilesim.Error, match=message):
        figures(model(), torch.zeros(1, 2, dtype=torch.long), options=options)


def test_a_small_table_is_shared_if_nothing_else_is():
    executor = check(nn.Embedding(4, 6), torch.randint(4, (3, 5)), options=group(2))
    assert "collective" in kinds(executor)


def test_verify_and_save(tmp_path):
    model, words = gpt2().eval(), torch.randint(44, (2, 6))
    assert tilesim.verify(model, words, options=group(2)).ok
    check(model, words, options=group(2)).save(tmp_path / "model.tilesim")
    torch.testing.assert_close(tilesim.load(tmp_path / "model.tilesim")(words), model(words))
    with pytest.raises(tilesim.Error, match="other options: setTensorParallel"):
        poptorch.load(tmp_path / "model.tilesim", lambda options: options.setTensorParallel(4))
