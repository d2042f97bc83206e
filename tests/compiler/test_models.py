"""Small models of the common families, as transformers and torch define them."""

import pytest
import torch
import transformers as hf
from torch import nn

import tilesim
from support import chip

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}
TOKENS = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0}
IDS = torch.arange(14).view(2, 7) * 3
TEXT = {"input_ids": IDS, "attention_mask": (IDS < 35).long()}
IMAGE = {"pixel_values": torch.linspace(-9, 9, 768).sin().view(1, 3, 16, 16)}
ROWS = torch.linspace(-9, 9, 224).sin().view(2, 7, 16)


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=16, n_layer=1, n_head=4, initializer_range=0.5, **TOKENS))


def whisper():
    heads = {f"{side}_attention_heads": 4 for side in ("encoder", "decoder")}
    config = hf.WhisperConfig(d_model=16, encoder_layers=1, max_source_positions=8, num_mel_bins=7, **heads)
    return hf.models.whisper.modeling_whisper.WhisperEncoder(config)


MODELS = {
    "bert": (lambda: hf.BertForMaskedLM(hf.BertConfig(**TOKENS, **SIZES)), TEXT),
    "gpt2": (gpt2, {**TEXT, "use_cache": False}),
    "t5": (
        lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(d_model=16, d_kv=4, d_ff=24, num_layers=1, decoder_start_token_id=0, **TOKENS)
        ),
        {**TEXT, "labels": IDS[:, :3].clone(), "use_cache": False},
    ),
    "llama": (
        lambda: hf.LlamaForCausalLM(
            hf.LlamaConfig(num_key_value_heads=2, use_cache=False, **TOKENS, **SIZES)
        ),
        TEXT,
    ),
    "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(image_size=16, patch_size=8, **SIZES)), IMAGE),
    "whisper": (whisper, {"input_features": ROWS}),
    "mobilenet": (
        lambda: hf.MobileNetV1Model(hf.MobileNetV1Config(depth_multiplier=0.05, initializer_range=0.4)),
        IMAGE,
    ),
    "convnext": (
        lambda: hf.ConvNextModel(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 12], depths=[1, 1])),
        IMAGE,
    ),
    "transformer": (
        lambda: nn.Transformer(16, 4, 1, 1, 24, batch_first=True),
        {"src": ROWS, "tgt": -ROWS, "tgt_mask": nn.Transformer.generate_square_subsequent_mask(7)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    build, inputs = MODELS[name]
    model = build().eval()
    actual, expected = tilesim.inferenceModel(model, chip())(**inputs), model(**inputs)
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_decoder_on_the_meta_device_gets_its_verdict():
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=1)).eval()
    profile = tilesim.estimate(model, IDS, options=chip(64)).to_dict()
    weights = sum(
        buffer["bytes"] for buffer in profile["memory"]["buffers"] if buffer["category"] == "weight"
    )
    assert not profile["fits"]
    assert weights == pytest.approx(4 * model.num_parameters(), rel=0.02)
