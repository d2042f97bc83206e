"""How fast tilesim is on language models, as ratios within one run. Exits with 1 if a limit is missed.

docs/speed.md gives the method.
"""

import multiprocessing
import resource
import statistics
import sys
import time
import warnings
from pathlib import Path

import torch
import transformers
from limits import judged

import tilesim

TOKENS, ROUNDS = 16, 5
LLAMA_70B = Path(__file__).parents[1] / "examples/llama/70b"


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def token_row():
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    executor, prompt = tilesim.inferenceModel(model), torch.arange(100, 116)[None]

    def each(runner):
        long, short = (
            seconds(runner.generate, prompt, max_new_tokens=n, min_new_tokens=n) for n in (TOKENS + 1, 1)
        )
        return (long - short) / TOKENS

    executor.generate(prompt, max_new_tokens=1)
    ours, eager = map(
        statistics.median, zip(*((each(executor), each(model)) for _ in range(ROUNDS)), strict=True)
    )
    return {
        "name": "A token of SmolLM2, against eager torch",
        "value": ours / eager,
        "most": 5,
        "detail": f"{ours:.3f} s",
    }


def large_model():
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(LLAMA_70B)
        ).eval()


def estimate():
    warnings.simplefilter("ignore")
    model, start = large_model(), time.perf_counter()
    profile = tilesim.estimate_generation(model, options=tilesim.Options().setChips("auto"))
    taken = time.perf_counter() - start
    assert profile.fits
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def export():
    model, ids = large_model(), torch.zeros(1, 512, dtype=torch.long, device="meta")
    with torch.no_grad():
        return seconds(lambda: torch.export.export(model, (ids,), {"use_cache": False}).run_decompositions())


def in_own_process(function):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function)


def rows():
    yield token_row()
    (ours, gigabytes), theirs = in_own_process(estimate), in_own_process(export)
    yield {
        "name": "Llama 70B's estimate, against torch.export",
        "value": ours / theirs,
        "most": 2,
        "detail": f"{ours:.0f} s",
    }
    yield {"name": "Its host memory, in GB", "value": gigabytes, "most": 4}


if __name__ == "__main__":
    torch.set_num_threads(2)
    sys.exit(judged(rows()))
