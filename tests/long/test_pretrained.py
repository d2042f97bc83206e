"""Pretrained models as they are downloaded, on the whole chip."""

import pytest
import torch
import transformers as hf

import tilesim

pytestmark = pytest.mark.long
TEXTS = ["The tiles compute, wait for each other, and then exchange.", "A short one."]


def require_match(model, **inputs):
    result = tilesim.verify(model.eval(), **inputs)
    assert result.ok, result


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        ("google-bert/bert-base-uncased", "AutoModelForMaskedLM"),
        ("openai-community/gpt2", "AutoModelForCausalLM"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
    ],
)
def test_text(name, loader):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = dict(tokenizer(TEXTS, return_tensors="pt", padding=True))
    model = getattr(hf, loader).from_pretrained(name, dtype=torch.float32)
    require_match(model, **inputs, **{"decoder_input_ids": inputs["input_ids"]} if "t5" in name else {})


def test_vit():
    model = hf.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    require_match(model, pixel_values=torch.randn(1, 3, 224, 224))


def test_whisper_encoder():
    encoder = hf.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    require_match(encoder, input_features=torch.randn(1, 80, 3000))


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "mobilenetv3_small_100",
        "convnext_atto",
        "vit_tiny_patch16_224",
        "swin_tiny_patch4_window7_224",
    ],
)
def test_timm(name):
    timm = pytest.importorskip("timm", reason="timm needs a torchvision that suits the installed torch")
    require_match(timm.create_model(name, pretrained="." in name), x=torch.randn(1, 3, 224, 224))


def test_seven_billion_parameters_without_their_weights():
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(hf.LlamaConfig()).half().eval()
    assert not tilesim.estimate(model, torch.zeros(1, 128, dtype=torch.long)).fits


def require_same_tokens(name, loader, **inputs):
    model = getattr(hf, loader).from_pretrained(name, dtype=torch.float32)
    executor = tilesim.inferenceModel(model)
    expected = model.generate(**inputs, max_new_tokens=24)
    assert executor.generate(**inputs, max_new_tokens=24).tolist() == expected.tolist()
    assert executor.profile().to_dict()["generation"]["on_host"] == []


def test_smollm2_answers_as_on_the_cpu():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chats = [
        [{"role": "user", "content": text}] for text in ("What is a systolic array, in a few words?", "Hi!")
    ]
    inputs = hf.AutoTokenizer.from_pretrained(name, padding_side="left").apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    require_same_tokens(name, "AutoModelForCausalLM", **inputs)


def test_flan_t5_translates_as_on_the_cpu():
    name, prompts = "google/flan-t5-small", [f"Translate to German: {text}" for text in TEXTS]
    inputs = hf.AutoTokenizer.from_pretrained(name)(prompts, padding=True, return_tensors="pt")
    require_same_tokens(name, "AutoModelForSeq2SeqLM", **inputs)


@pytest.mark.parametrize("how", [{}, {"language": "de"}])
def test_whisper_transcribes_as_on_the_cpu(how):
    """Some notes, which is enough for it to hear words. Without a language it first looks for one."""
    time = torch.arange(48_000)
    sound = 0.3 * torch.sin(0.1 * time * (1 + time // 4000 % 3))
    features = hf.AutoProcessor.from_pretrained("openai/whisper-tiny")(
        sound.numpy(), sampling_rate=16_000, return_tensors="pt"
    )
    require_same_tokens("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", **features, **how)
