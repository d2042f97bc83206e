"""An executor in place of the model of a Hugging Face pipeline."""

import pytest
import transformers as hf

import tilesim
from language_support import GROUPED, language_model
from support import chip


def tokenizer():
    words = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *(f"w{n}" for n in range(91))]
    names = ["input_ids", "attention_mask"]
    return hf.BertTokenizer({word: n for n, word in enumerate(words)}, model_input_names=names)


def results(task, model, **how):
    executor = tilesim.inferenceModel(model, chip())
    found = [hf.pipeline(task, own, tokenizer=tokenizer())("w1 w2", **how)[0] for own in (executor, model)]
    assert executor.profile().fits
    return found


def test_generation():
    model = language_model(num_hidden_layers=1)
    ours, theirs = results("text-generation", model, max_new_tokens=3, do_sample=False)
    assert ours == theirs


def test_classification():
    model = hf.BertForSequenceClassification(hf.BertConfig(**GROUPED | {"num_hidden_layers": 0})).eval()
    ours, theirs = results("text-classification", model)
    assert (ours["label"], ours["score"]) == (theirs["label"], pytest.approx(theirs["score"], rel=1e-4))


def test_what_could_compute_on_the_cpu_stays_with_the_model():
    with pytest.raises(AttributeError, match=r"executor\.model\.lm_head"):
        tilesim.inferenceModel(language_model()).lm_head  # noqa: B018
