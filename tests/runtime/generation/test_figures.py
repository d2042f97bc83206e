"""The figures of generation: from a run, an estimate, a sweep and the command line."""

import json

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from typer.testing import CliRunner

import tilesim
from language_support import check_tokens, language_model, padded_prompts
from support import chip
from tilesim.runtime.cli import app


@pytest.fixture(scope="module")
def model():
    return language_model(num_hidden_layers=1)


@pytest.fixture(scope="module")
def profile(model):
    return tilesim.estimate_generation(model, 2, 19, 8, chip(), prefill_chunk_size=8)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_an_estimate_has_the_figures_of_a_run(family):
    model = language_model(family)
    ours = check_tokens(model, **padded_prompts(model), min_new_tokens=8).profile().to_dict()
    expected = tilesim.estimate_generation(model, 2, 19, 8, chip(), prefill_chunk_size=8).to_dict()
    assert all(ours[key] == expected[key] for key in ("generation", "cycles"))
    assert ours["memory"]["peak_by_tile"] == expected["memory"]["peak_by_tile"]


def test_a_plan_forced_on_the_prefill_does_not_stop_a_prompt_without_one(model, profile):
    ops = profile.to_dict()["ops"]
    name = next(op["name"] for op in ops if op["kind"] == "matmul" and op["name"].startswith("prefill/"))
    options = chip().forcePlan(name, {"split": {"batch": 2}})
    for tokens, forced in ((19, [name]), (1, [])):
        ops = tilesim.estimate_generation(model, 2, tokens, 2, options).to_dict()["ops"]
        assert [op["name"] for op in ops if op.get("is_forced")] == forced


def test_the_figures_add_up(profile):
    data = profile.to_dict()
    own, (prefill, decode) = data["generation"], data["generation"]["phases"]
    assert own["seconds_to_first_token"] == pytest.approx(3 * prefill["seconds"] + decode["seconds"])
    assert data["seconds"] == pytest.approx(own["seconds_to_first_token"] + 7 * own["seconds_per_token"])
    assert own["tokens_per_second"] == pytest.approx(2 / own["seconds_per_token"])
    assert sum(op["cycles"] for op in data["ops"]) == data["cycles"]["total"] - data["cycles"]["host"]
    assert sum(decode["shares"].values()) == pytest.approx(1)
    keys_and_values = 2 * (2 * 2 * own["cache_tokens"] * 4) * 4
    assert keys_and_values < own["cache_bytes"] < 1.2 * keys_and_values
    (head,) = (op for op in data["ops"] if op["module"] == "lm_head")
    assert (head["name"], head["macs"]) == ("decode/lm_head/matmul", 8 * 2 * 16 * 96)


def test_a_report_shows_them_and_opens_again(profile, tmp_path):
    assert "How fast do the tokens come?" in profile.save(tmp_path).read_text()
    assert str(tilesim.Profile.load(tmp_path)) == str(profile)


def test_streaming_is_said_to_bound_a_token():
    options = chip(proportion=0.1, tile_bytes=64 * 1024).enableWeightStreaming()
    with torch.device("meta"):
        wide = language_model(num_hidden_layers=4, intermediate_size=1024)
    assert (
        tilesim.estimate_generation(wide, 1, 2, 2, options).to_dict()["generation"]["phases"][0]["bound"]
        == "offchip"
    )


@pytest.mark.parametrize(
    "wrong", [{"batch": 0}, {"prompt_tokens": 1.5}, {"new_tokens": True}, {"new_tokens": 2**40}]
)
def test_wrong_counts_are_refused(model, wrong):
    with pytest.raises(tilesim.Error, match=f"{min(wrong)} must be a whole number"):
        tilesim.estimate_generation(model, **wrong)


def test_a_sweep_trades_latency_for_throughput(model, tmp_path):
    how = {
        "vary": {"batch": [1, 8], "prompt_tokens": [3]},
        "options": chip(),
        "workers": 0,
        "progress": False,
    }
    result = tilesim.sweep(model, **how, directory=tmp_path)
    one, eight = result.rows
    assert one["seconds_per_token"] < eight["seconds_per_token"]
    assert one["tokens_per_second"] < eight["tokens_per_second"] == result.best["tokens_per_second"]
    assert one["pareto"]
    assert "Tokens/s" in repr(result)
    assert result.plot().axes[0].get_xlabel().startswith("Time per token")
    assert tilesim.sweep(model, **how, directory=tmp_path).rows == result.rows
    with pytest.raises(tilesim.Error, match="without inputs"):
        tilesim.sweep(model, torch.ones(1, 3).long(), **how)


def command(folder, name, *flags):
    (folder / "small.toml").write_text('format = 1\nbase = "mk2"\ntiles = 7\n')
    line = [name, f"hf:{folder}", "--target", str(folder / "small.toml"), "--json", *flags]
    return json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)


def test_an_estimate_needs_only_the_configuration(model, profile, tmp_path):
    model.config.save_pretrained(tmp_path)
    flags = "--batch", "2", "--prompt-tokens", "19", "--new-tokens", "8", "--prefill-chunk", "8"
    data = command(tmp_path, "estimate", *flags, "--memory-proportion", "0.6")
    assert data["generation"] == profile.to_dict()["generation"]
    with pytest.raises(tilesim.Error, match="are for `tilesim estimate`"):
        command(tmp_path, "run", *flags)


def test_an_estimate_notes_positions_that_the_model_lacks():
    model = language_model("gpt2", num_hidden_layers=1)
    within, beyond = (str(tilesim.estimate_generation(model, 1, 4, new, chip())) for new in (26, 27))
    assert ("made for 29 positions" in within, "made for 29 positions" in beyond) == (False, True)


def test_the_command_line_generates_text(model, tmp_path):
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(96)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w2").save_pretrained(tmp_path)
    model.save_pretrained(tmp_path)
    data = command(tmp_path, "generate", "--prompt", "w9 w4 w70", "--prompt", "w5", "--new-tokens", "4")
    for prompt, text in zip(([9, 4, 70], [5]), data["texts"], strict=True):
        assert text.split() == [
            f"w{n}" for n in model.generate(torch.tensor([prompt]), max_new_tokens=4)[0, -4:]
        ]
    line = ["generate", f"hf:{tmp_path}", "--target", str(tmp_path / "small.toml"), "--prompt", "w5"]
    shown = CliRunner().invoke(app, [*line, "--new-tokens", "4"]).stdout
    assert shown.splitlines()[0] == f"w5 {data['texts'][1]}"
