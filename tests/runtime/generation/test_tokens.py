"""`generate` on the chips gives the tokens that it gives on the CPU."""

import pytest
import torch
import transformers as hf

import tilesim
from language_support import check_tokens, generation_of, language_model, padded_prompts
from support import chip


@pytest.mark.parametrize("family", ["mistral", "gpt_oss", "gpt2", "gpt_neo", "t5", "bart"])
def test_padded_batches_in_chunks(family):
    """Scores show more than tokens. With 29 positions, GPT-2's last chunk would pass their end."""
    model = language_model(family)
    how = padded_prompts(model, tokens=26) | {"return_dict_in_generate": True, "output_logits": True}
    how |= {"max_new_tokens": 4, "min_new_tokens": 4}
    ours = tilesim.inferenceModel(model, chip()).generate(**how, prefill_chunk_size=8)
    theirs = model.generate(**how)
    assert ours.sequences.equal(theirs.sequences)
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=0, atol=1e-4 * float(theirs.logits[0].max()))


def test_whisper_encodes_on_the_chips_and_they_rule_its_tokens_out():
    executor = check_tokens(language_model("whisper"), input_features=torch.randn(2, 4, 20))
    generation = generation_of(executor)
    assert [phase["name"] for phase in generation["phases"]] == ["encoder", "decode"]
    assert generation["on_host"] == []


@pytest.fixture(scope="module")
def llama():
    model = language_model()
    return model, tilesim.inferenceModel(model, chip())


def test_one_program_serves_many_lengths_and_only_ids_cross(llama):
    model, executor = llama
    programs = set()
    for tokens, new in ((19, 8), (5, 20), (9, 9), (70, 4)):
        check_tokens(
            model,
            executor=executor,
            **padded_prompts(model, tokens=tokens),
            max_new_tokens=new,
            min_new_tokens=new,
        )
        programs.add(executor._compiled())
        data = executor.profile().to_dict()
        runs = {phase["name"]: phase["runs"] for phase in data["generation"]["phases"]}
        assert runs == {"prefill": -(-(tokens - 1) // 8), "decode": new}
        assert [own["bytes"] for own in data["host_transfers"] if own["direction"] == "out"] == [2 * 4]
        assert max(own["bytes"] for own in data["host_transfers"]) == 2 * 8 * 4
    assert len(programs) == 1


def test_it_stops_as_the_cpu_does_and_streams(llama):
    model, executor = llama
    prompts = padded_prompts(model)
    free = model.generate(**prompts, max_new_tokens=8)[:, -8:]
    ends = [int(free[0, 2]), int(free[1, 5])]
    check_tokens(model, executor=executor, eos_token_id=ends)
    assert generation_of(executor)["new_tokens"] <= 6
    check_tokens(model, executor=executor, eos_token_id=ends, min_new_tokens=7)

    class Streamer(list):
        put, end = list.append, lambda self: self.append(None)

    ours, theirs = Streamer(), Streamer()
    executor.generate(**prompts, max_new_tokens=3, streamer=ours, prefill_chunk_size=8)
    model.generate(**prompts, max_new_tokens=3, streamer=theirs)
    torch.testing.assert_close(ours, theirs)


def test_the_host_gets_the_scores_only_for_work_that_it_names(llama):
    model, executor = llama
    check_tokens(model, executor=executor, do_sample=True, top_k=9, temperature=2.0)
    assert generation_of(executor)["on_host"] == ["sampling", "TemperatureLogitsWarper", "TopKLogitsWarper"]
    assert "sampling" in str(executor.profile())
    assert max(own["bytes"] for own in executor.profile().to_dict()["host_transfers"]) == 2 * 96 * 4
    check_tokens(model, executor=executor, repetition_penalty=3.0, no_repeat_ngram_size=2)

    how = padded_prompts(model) | {
        "max_new_tokens": 3,
        "return_dict_in_generate": True,
        "output_scores": True,
    }
    ours, theirs = executor.generate(**how, prefill_chunk_size=8), model.generate(**how)
    torch.testing.assert_close(ours.scores, theirs.scores, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_beams_take_their_caches_along(family):
    executor = check_tokens(language_model(family), num_beams=3, num_return_sequences=2, min_new_tokens=8)
    assert generation_of(executor)["batch"] == 2


def test_a_prompt_of_one_token_needs_no_prefill():
    executor = check_tokens(language_model(), input_ids=torch.tensor([[7]]))
    assert [phase["name"] for phase in generation_of(executor)["phases"]] == ["decode"]


def test_new_weights_are_used_once_they_are_copied():
    model = language_model(num_hidden_layers=1)
    executor = check_tokens(model)
    torch.nn.init.normal_(model.lm_head.weight)
    executor.copyWeightsToDevice()
    check_tokens(model, executor=executor)


SYSTEMS = {
    "split": lambda options: options.setChips(3),
    "groups": lambda options: options.setChips(4).setTensorParallel(2),
    "streamed": lambda options: options.enableWeightStreaming(),
}


@pytest.mark.parametrize(
    ("family", "system"),
    [("llama", "groups"), ("llama", "streamed"), ("t5", "split")]
    + [
        pytest.param(*own, marks=pytest.mark.long)
        for own in (("t5", "groups"), ("mixtral", "groups"), ("gpt_neo", "split"))
    ],
)
def test_on_systems(family, system):
    is_streamed = system == "streamed"
    model = language_model(family, **{"intermediate_size": 512} if is_streamed else {})
    options = SYSTEMS[system](chip(proportion=0.1, tile_bytes=56 * 1024) if is_streamed else chip())
    data = check_tokens(model, options).profile().to_dict()
    assert data["offchip" if is_streamed else "links"]["bytes"]
    assert len(data["cycles"]["chips"]) == (options.chips or 1)
    weights = [
        (own["name"], own["chip"]) for own in data["memory"]["buffers"] if own["name"].endswith(".weight")
    ]
    assert len(weights) == len(set(weights)), "both phases use one copy"


def test_the_models_own_blocks_hold_for_both_phases():
    model = language_model()
    tilesim.BeginBlock(model.model.layers[1], ipu_id=1)
    stages = check_tokens(model).profile().to_dict()["system"]["stages"]
    assert [(own["phase"], own["chip"]) for own in stages] == [
        (p, n) for p in ("prefill", "decode") for n in (0, 1)
    ]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"output_hidden_states": True, "return_dict_in_generate": True}, "support output_hidden_states"),
        ({"inputs_embeds": torch.ones(1, 3, 16)}, "support inputs_embeds"),
        ({"past_key_values": hf.DynamicCache()}, "support past_key_values"),
        ({"prompt_lookup_num_tokens": 2}, "support assisted decoding"),
        ({"prefill_chunk_size": 0}, "prefill_chunk_size must be a whole number"),
    ],
)
def test_what_is_not_supported_is_refused(llama, how, message):
    with pytest.raises(tilesim.Error, match=message):
        llama[1].generate(torch.arange(3, 12)[None], max_new_tokens=2, **how)


def test_an_empty_prompt_is_refused(llama):
    with pytest.raises(tilesim.Error, match=r"test_tokens.py:\d+.* an empty prompt"):
        llama[1].generate(torch.zeros(1, 0, dtype=torch.long), max_new_tokens=2)


def test_a_warning_names_the_users_line():
    executor = tilesim.inferenceModel(language_model(num_hidden_layers=1).bfloat16(), chip())
    with pytest.warns(UserWarning, match="no bfloat16") as caught:
        executor.generate(torch.tensor([[3]]), max_new_tokens=1)
    assert {own.filename for own in caught} == {__file__}


def test_other_models_and_options_are_refused(llama, tmp_path):
    ids = torch.tensor([[3, 4]])
    with pytest.raises(tilesim.Error, match=r"test_tokens.py:\d+ asks Linear to generate"):
        tilesim.inferenceModel(torch.nn.Linear(2, 2)).generate(ids)
    with pytest.raises(tilesim.Error, match="layers of the type linear_attention"):
        tilesim.inferenceModel(language_model("mamba")).generate(ids, max_new_tokens=1)
    with pytest.raises(tilesim.Error, match="Leave out deviceIterations"):
        tilesim.inferenceModel(llama[0], chip().replicationFactor(2)).generate(ids, max_new_tokens=1)
    with pytest.raises(tilesim.Error, match="cannot be saved"):
        check_tokens(llama[0], executor=llama[1]).save(tmp_path / "model.tilesim")


def test_the_cache_on_disk_serves_other_lengths(tmp_path):
    model, options = language_model(num_hidden_layers=1), chip().enableExecutableCaching(tmp_path)
    assert check_tokens(model, options)._compiled().probes
    assert not check_tokens(model, options, max_new_tokens=5)._compiled().probes
