"""Tiny language models, and the comparison of their tokens with the CPU's."""

import torch
import transformers as hf

import tilesim
from support import chip

SPECIAL = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = SPECIAL | {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "initializer_range": 0.4,
}
GROUPED = DECODER | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
SEQ2SEQ = SPECIAL | {"d_model": 16, "init_std": 0.8, "decoder_start_token_id": 1}
SEQ2SEQ |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "num_hidden_layers": 1}
FAMILIES = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 5},
    "mixtral": GROUPED | EXPERTS,
    "gpt_oss": GROUPED | EXPERTS | {"sliding_window": 4},
    "gpt2": DECODER | {"num_attention_heads": 2, "max_position_embeddings": 29},
    "gpt_neo": DECODER
    | {
        "num_heads": 2,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 5,
        "max_position_embeddings": 40,
    },
    "t5": SPECIAL
    | {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
    | {"initializer_factor": 6.0},
    "bart": SEQ2SEQ | {"max_position_embeddings": 29},
    "whisper": SEQ2SEQ
    | {"num_mel_bins": 4, "max_source_positions": 10, "max_target_positions": 24}
    | {"suppress_tokens": [3, 5, 8, 13, 21], "begin_suppress_tokens": [2, 34]},
}


def language_model(family="llama", **changes):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, **FAMILIES.get(family, GROUPED) | changes)
    kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    return (hf.AutoModelForSpeechSeq2Seq if family == "whisper" else kind).from_config(config).eval()


def padded_prompts(model, rows=2, tokens=19):
    """The first is shorter."""
    ids = torch.randint(3, 96, (rows, tokens), generator=torch.Generator().manual_seed(tokens))
    mask = torch.ones_like(ids)
    mask[0, : tokens // 3] = 0
    return {"input_ids": ids, "attention_mask": mask.flip(1) if model.config.is_encoder_decoder else mask}


def check_tokens(model, options=None, executor=None, **how):
    """Gives the executor."""
    executor, how = executor or tilesim.inferenceModel(model, options or chip()), {"max_new_tokens": 8} | how
    how = how if {"input_ids", "input_features"} & how.keys() else padded_prompts(model) | how
    results = []
    for runner in (executor, model):
        torch.manual_seed(1)
        results.append(runner.generate(**how, **({"prefill_chunk_size": 8} if runner is executor else {})))
    assert results[0].tolist() == results[1].tolist()
    return executor


def generation_of(executor):
    return executor.profile().to_dict()["generation"]
