"""Hugging Face's decoders, which keep their keys and values in a cache object."""

import pytest
import torch
import transformers
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import tilesim
from support import chip

SIZES = {"vocab_size": 40, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
PROMPT = torch.tensor([[3, 17, 5]])


def gpt2():
    config = transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0, initializer_range=1.0)
    return transformers.GPT2LMHeadModel(config).eval()


def t5():
    config = transformers.T5Config(vocab_size=40, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    return transformers.T5ForConditionalGeneration(config).eval()


def greedy(model, name="input_ids", steps=2, cache=None, **fixed):
    ids, outputs = PROMPT, []
    for _ in range(steps):
        output = model(**{name: ids}, past_key_values=cache, **fixed)
        assert cache is None or output.past_key_values is cache
        cache, ids = output.past_key_values, output.logits[:, -1:].argmax(-1)
        outputs.append((ids, output.logits))
    assert cache.get_seq_length() == PROMPT.shape[1] + steps - 1
    return outputs, list(cache)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_a_greedy_loop_gives_the_cpus_tokens():
    model = gpt2()
    close(greedy(tilesim.inferenceModel(model, chip())), greedy(model))


@pytest.mark.long
def test_an_encoder_decoder_cache():
    model = t5()
    settings = {"name": "decoder_input_ids", "encoder_outputs": model.encoder(PROMPT), "steps": 3}
    close(greedy(tilesim.inferenceModel(model, chip()), **settings), greedy(model, **settings))


@pytest.mark.long
def test_a_cache_that_starts_empty():
    model = gpt2()
    ours, theirs = (transformers.DynamicCache(config=model.config) for _ in range(2))
    close(greedy(tilesim.inferenceModel(model, chip()), cache=ours), greedy(model, cache=theirs))


@pytest.mark.long
def test_through_torch_compile():
    model = gpt2()
    with tilesim.torch_compile_profiles() as profiles:
        close(
            greedy(torch.compile(model, backend="tilesim", options=chip()), steps=3), greedy(model, steps=3)
        )
    assert len(profiles) == 3
    assert "transformer.h.0.attn.c_attn" in [op["module"] for op in profiles[0].to_dict()["ops"]]


def test_a_static_cache_in_buffers_stays_on_the_tiles():
    model = gpt2()
    sizes = {"batch_size": 1, "max_cache_len": 6}
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=sizes
    )
    ours, theirs = (TorchExportableModuleWithStaticCache(model) for _ in range(2))
    executor = tilesim.inferenceModel(ours, chip())
    for position, ids in enumerate(PROMPT.T):
        inputs = {"input_ids": ids[None], "cache_position": torch.tensor([position])}
        close(executor(**inputs), theirs(**inputs))
    assert not ours.key_cache_0.any()
