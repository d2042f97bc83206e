"""Hugging Face models on the command line."""

import io
import json
import os
import sys

import pytest
import torch
import transformers as hf

import tilesim
from support import chip
from tilesim.runtime.commands.models.loading import load_model


def bert():
    sizes = {"hidden_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1}
    return hf.BertModel(hf.BertConfig(vocab_size=9, max_position_embeddings=6, **sizes))


def t5():
    return hf.T5Model(hf.T5Config(d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1, vocab_size=7))


@pytest.mark.parametrize(
    ("build", "inputs", "batch", "shapes"),
    [(bert, [], 2, [(2, 6)]), (t5, ["3x5:int64"], None, [(3, 5), (3, 1)])],
)
def test_a_text_model_gets_the_inputs_that_it_lacks(tmp_path, build, inputs, batch, shapes):
    build().save_pretrained(tmp_path)
    model, args, kwargs = load_model(f"hf:{tmp_path}", inputs, batch)
    assert [x.shape for x in (*args, *kwargs.values())] == shapes
    assert tilesim.verify(model, *args, options=chip(), **kwargs)


SIZES = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
TEXT = {**SIZES, "vocab_size": 9, "max_position_embeddings": 8}
VISION = {**SIZES, "image_size": 8, "patch_size": 4, "num_channels": 1}
SEQ2SEQ = {"d_model": 4, "vocab_size": 9, "pad_token_id": 1} | {
    f"{side}_{size}": 1
    for side in ("encoder", "decoder")
    for size in ("layers", "attention_heads", "ffn_dim")
}
SPEECH = {"conv_dim": [2], "conv_stride": [400], "conv_kernel": [400], "num_conv_pos_embedding_groups": 1}


def joined(kind, encoder):
    decoder = hf.BertConfig(**TEXT)
    return kind(kind.config_class.from_encoder_decoder_configs(encoder, decoder))


def image_to_text():
    return joined(hf.VisionEncoderDecoderModel, hf.ViTConfig(**VISION | {"image_size": [8, 12]}))


FAMILIES = {
    "roberta": (lambda: hf.RobertaModel(hf.RobertaConfig(**TEXT)), [(6,)]),
    "padding at 3": (lambda: hf.RobertaModel(hf.RobertaConfig(**TEXT, pad_token_id=3)), [(4,)]),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT)), [(8,)]),
    "bart": (lambda: hf.BartModel(hf.BartConfig(**SEQ2SEQ, max_position_embeddings=8)), [(8,), (1,)]),
    "two encoders": (lambda: joined(hf.EncoderDecoderModel, hf.RobertaConfig(**TEXT)), [(6,), (1,)]),
    "image to text": (image_to_text, [(1, 8, 12), (1,)]),
    "video": (lambda: hf.VideoMAEModel(hf.VideoMAEConfig(**VISION, num_frames=2)), [(2, 1, 8, 8)]),
    "clip": (lambda: hf.CLIPModel(hf.CLIPConfig(text_config=TEXT, vision_config=VISION)), [(8,), (1, 8, 8)]),
    "whisper": (
        lambda: hf.WhisperModel(hf.WhisperConfig(**SEQ2SEQ, num_mel_bins=3, max_source_positions=5)),
        [(3, 10), (1,)],
    ),
    "wav2vec2": (lambda: hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SIZES, **SPEECH)), [(16_000,)]),
}


@pytest.mark.parametrize(("build", "shapes"), FAMILIES.values(), ids=FAMILIES)
def test_default_inputs_suit_the_family(tmp_path, build, shapes):
    build().save_pretrained(tmp_path)
    model, args, kwargs = load_model(f"hf:{tmp_path}", [], 2)
    assert [x.shape for x in (*args, *kwargs.values())] == [(2, *shape) for shape in shapes]
    assert len(model(*args, **kwargs)[0]) == 2


@pytest.mark.parametrize("trains", [False, True])
def test_an_estimate_needs_only_the_configuration(tmp_path, trains):
    def cycles():
        model, args, kwargs = load_model(f"hf:{tmp_path}", [], 2, with_values=False, trains=trains)
        executor = (tilesim.trainingModel if trains else tilesim.inferenceModel)(model, chip())
        return executor.estimate(*args, **kwargs).to_dict()["cycles"]

    hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)).save_pretrained(tmp_path)
    expected = cycles()
    (tmp_path / "model.safetensors").unlink()
    assert cycles() == expected
    with pytest.raises(tilesim.Error, match="Cannot load hf:"):
        load_model(f"hf:{tmp_path}", [], None)


def test_inputs_that_cannot_be_guessed_are_asked_for(tmp_path):
    hf.ASTModel(hf.ASTConfig(**SIZES, max_length=16, num_mel_bins=16)).save_pretrained(tmp_path)
    with pytest.raises(tilesim.Error, match=r"Cannot make inputs for ASTModel.*--input input_values="):
        load_model(f"hf:{tmp_path}", [], None)
    assert load_model(f"hf:{tmp_path}", ["1x16x16"], None)[1][0].shape == (1, 16, 16)


def save_changed(model, folder, change):
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change(config)))


OWN = {"auto_map": dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForCausalLM"], "own.Own")}


@pytest.mark.parametrize(
    ("build", "change"),
    [
        (bert, lambda _: OWN | {"model_type": "own"}),
        (bert, lambda _: OWN | {"architectures": ["Own"]}),
        (bert, lambda _: OWN | {"architectures": None, "model_type": "trocr"}),
        (image_to_text, lambda config: {"decoder": config["encoder"] | OWN}),
    ],
    ids=["configuration", "variant of a known type", "model", "part"],
)
def test_a_models_own_code_is_neither_run_nor_asked_about(tmp_path, monkeypatch, build, change):
    save_changed(build(), tmp_path, change)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    with pytest.raises(tilesim.Error, match="own Python code, which tilesim never runs"):
        load_model(f"hf:{tmp_path}", [], None)
    assert (sys.stdin.read(), (tmp_path / "ran").exists()) == ("y\n", False)


def test_a_configuration_cannot_choose_kernels(tmp_path):
    save_changed(bert(), tmp_path, lambda _: {"attn_implementation": "flash_attention_2"})
    assert load_model(f"hf:{tmp_path}", [], None)[0].config._attn_implementation == "sdpa"


def test_pickled_weights_may_hold_only_tensors(tmp_path, monkeypatch):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    model, weights = bert(), tmp_path / "pytorch_model.bin"
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), weights)
    torch.testing.assert_close(load_model(f"hf:{tmp_path}", [], None)[0].state_dict(), model.state_dict())
    torch.save({**model.state_dict(), "extra": MakesFolder()}, weights)
    with pytest.raises(tilesim.Error, match="more than tensors"):
        load_model(f"hf:{tmp_path}", [], None)
    assert not (tmp_path / "ran").exists()


def test_damaged_weights_get_a_message(tmp_path):
    bert().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(tilesim.Error, match="Cannot load hf:"):
        load_model(f"hf:{tmp_path}", [], None)


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize(
    ("build", "labels"),
    [
        (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT)), {"labels": (2, 8)}),
        (
            lambda: hf.BertForQuestionAnswering(hf.BertConfig(**TEXT)),
            {"start_positions": (2,), "end_positions": (2,)},
        ),
        (lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION)), {"labels": (2,)}),
        (t5, {"decoder_input_ids": (2, 128)}),
    ],
)
def test_a_model_gets_a_loss_and_labels_to_train_with(tmp_path, build, labels):
    build().save_pretrained(tmp_path)
    model, args, kwargs = load_model(f"hf:{tmp_path}", [], 2, trains=True)
    assert model.training
    assert {name: x.shape for name, x in kwargs.items()} == labels
    with torch.enable_grad():
        model(*args, **kwargs).backward()
    assert next(model.parameters()).grad.any()
    if isinstance(model, hf.GPT2LMHeadModel):
        assert tilesim.verify(tilesim.trainingModel(model, chip()), *args, **kwargs)
