"""Hugging Face models on the command line."""

import pytest
import transformers as hf

import tilesim
from support import chip
from tilesim.runtime.models.loading import load_model


def bert():
    sizes = {"hidden_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1}
    return hf.BertModel(hf.BertConfig(vocab_size=9, max_position_embeddings=6, **sizes))


def t5():
    return hf.T5Model(hf.T5Config(d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1, vocab_size=100))


@pytest.mark.parametrize(
    ("build", "inputs", "batch", "shapes"),
    [(bert, [], 2, [(2, 6)]), (t5, ["3x5:int64"], None, [(3, 5), (3, 1)])],
)
def test_a_text_model_gets_the_inputs_that_it_lacks(tmp_path, build, inputs, batch, shapes):
    build().save_pretrained(tmp_path)
    model, args, kwargs = load_model(f"hf:{tmp_path}", inputs, batch)
    assert [x.shape for x in (*args, *kwargs.values())] == shapes
    assert tilesim.verify(model, *args, options=chip(), **kwargs)
