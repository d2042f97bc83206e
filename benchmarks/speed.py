"""How fast tilesim is, as ratios within one run. Exits with 1 if a limit is missed.

    python benchmarks/speed.py [models] [compiling] [advice] [training] [others] [scaling] [zigzag]

docs/speed.md gives the method.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import torch
import transformers
from limits import judged
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from workloads import First, build

import tilesim
from tilesim.runtime.commands.models.loading import load_model

THREADS, ROUNDS = 2, 31
ZIGZAG = """
from importlib.resources import files
from zigzag.api import get_hardware_performance_zigzag
inputs = files("zigzag") / "inputs"
names = "workload/resnet18.onnx", "hardware/tpu_like.yaml", "mapping/tpu_like.yaml"
get_hardware_performance_zigzag(*(str(inputs / name) for name in names), dump_folder="outputs")
"""


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(rounds, **functions):
    """They take turns, so that a slow spell of the machine meets them all. The first round only warms up."""
    times = [[seconds(function) for function in functions.values()] for _ in range(rounds + 1)]
    return dict(zip(functions, map(statistics.median, zip(*times[1:], strict=True)), strict=True))


def resnet():
    model, (x,), _ = load_model("resnet50", inputs=[], batch=None)
    return model, x


def bert():
    model, (ids,) = build("bert", "float", {"batch": 1, "tokens": 128, "size": "base"})
    return model, ids


def resnet_in_int8(model, x):
    prepared = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping("fbgemm"), (x,))
    prepared(x)
    return quantize_fx.convert_fx(prepared)


def bert_in_int8(model, ids):
    """Its linear layers."""
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear):
                layer.qconfig = quantization.get_default_qconfig("fbgemm")
                setattr(parent, name, quantization.QuantWrapper(layer))
    quantization.prepare(model, inplace=True)(ids)
    return quantization.convert(model, inplace=True)


def on_one_thread(function):
    torch.set_num_threads(1)
    function()
    torch.set_num_threads(THREADS)


def model_rows(name, make, in_int8):
    model, x = make()
    single, half, codes = map(tilesim.inferenceModel, (model, make()[0].half(), in_int8(*make())))
    half_x = x.half() if x.is_floating_point() else x
    torch.testing.assert_close(single(x), model(x), rtol=1e-3, atol=1e-3)
    running = medians(
        ROUNDS,
        eager=lambda: model(x),
        float32=lambda: single(x),
        alone=lambda: on_one_thread(lambda: single(x)),
        float16=lambda: half(half_x),
        int8=lambda: codes(x),
        eager_alone=lambda: on_one_thread(lambda: model(x)),
    )
    yield ratio(f"{name}: simulated / eager torch", running["float32"], running["eager"], most=1.5)
    for dtype in ("float16", "int8"):
        yield ratio(f"{name}: {dtype} / float32", running[dtype], running["float32"], most=1.5)
    gains = running["alone"] / running["float32"], running["eager_alone"] / running["eager"]
    yield ratio(f"{name}: gain from a second thread / eager torch's", *gains, unit="times", least=1)


def ratio(name, above, below, unit="s", **limit):
    return {"name": name, "value": above / below, "detail": f"{above:.3g} / {below:.3g} {unit}", **limit}


def models():
    yield from model_rows("ResNet-50", resnet, resnet_in_int8)
    yield from model_rows("BERT-base", bert, bert_in_int8)


def llama():
    """The sizes of SmolLM-135M, in float16 so that it fits one chip."""
    sizes = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    config = transformers.LlamaConfig(
        num_hidden_layers=30, vocab_size=49152, tie_word_embeddings=True, use_cache=False, **sizes
    )
    return First(transformers.LlamaForCausalLM(config)).half().eval(), torch.arange(128)[None]


def forget_plans():
    """Nothing that an earlier compile has planned may help."""
    for module in [module for name, module in sys.modules.items() if name.startswith("tilesim.")]:
        for function in vars(module).values():
            if hasattr(function, "cache_parameters") and function.cache_parameters()["maxsize"]:
                function.cache_clear()


def first_compile(model, *inputs, wrap=tilesim.inferenceModel):
    forget_plans()
    wrap(model).compile(*inputs)


def export(model, x):
    torch.export.export(model, (x,), strict=False).run_decompositions()


def compile_row(name, model, x):
    building = medians(5, export=lambda: export(model, x), compile=lambda: first_compile(model, x))
    return ratio(f"{name}: compile and load / export", building["compile"], building["export"], most=0.45)


def compiling():
    for name, make in {"ResNet-50": resnet, "BERT-base": bert, "Llama, 30 layers": llama}.items():
        yield compile_row(name, *make())


def advice():
    """After the compile that it is about, whose plans it may reuse."""
    (model, x), profiles = bert(), []

    def estimate():
        forget_plans()
        profiles.append(tilesim.estimate(model, x))

    times = medians(
        3, export=lambda: export(model, x), estimate=estimate, advice=lambda: profiles.pop().advice()
    )
    yield ratio("BERT-base: advice / export", times["advice"], times["export"], most=1)


class WithLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, labels):
        y = self.model(x)
        return nn.functional.cross_entropy(getattr(y, "logits", y), labels)


def resnet_step():
    model, (x,), _ = load_model("resnet18", inputs=[], batch=4)
    return WithLoss(model), partial(torch.optim.SGD, lr=1e-3, momentum=0.9), (x, torch.arange(4))


def bert_step():
    model = transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=4))
    inputs = torch.randint(30000, (2, 128)), torch.arange(2)
    return WithLoss(model), partial(torch.optim.SGD, lr=1e-5, momentum=0.9), inputs


def training_rows(name, model, make_optimizer, inputs):
    def trainer(own):
        return tilesim.trainingModel(own.train(), optimizer=make_optimizer(own.parameters()))

    def eager():
        optimizer.zero_grad()
        with torch.enable_grad():
            twin(*inputs).backward()
        optimizer.step()

    building = medians(
        5,
        inference=lambda: first_compile(model.eval(), *inputs),
        training=lambda: first_compile(model, *inputs, wrap=trainer),
    )
    yield ratio(
        f"{name}: compile for training / for inference", building["training"], building["inference"], most=4
    )
    twin = copy.deepcopy(model)
    executor, optimizer = trainer(model), make_optimizer(twin.parameters())
    running = medians(9, eager=eager, simulated=lambda: executor(*inputs))
    yield ratio(f"{name}: simulated step / eager torch", running["simulated"], running["eager"], most=2.5)


def training():
    yield from training_rows("ResNet-18, batch 4", *resnet_step())
    yield from training_rows("BERT, 4 layers, batch 2", *bert_step())


def against_eager(name, model, x, **limit):
    executor = tilesim.inferenceModel(model.eval())
    running = medians(ROUNDS, eager=lambda: model(x), simulated=lambda: executor(x))
    return ratio(f"{name}: simulated / eager torch", running["simulated"], running["eager"], **limit)


def others():
    def configured(kind, **settings):
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))

    image, ids = torch.randn(1, 3, 224, 224), torch.arange(128)[None]
    yield against_eager("GPT-2", configured("gpt2", use_cache=False), ids)
    yield against_eager("ViT-base", configured("vit"), image, most=1.5)
    yield against_eager("MobileNetV2", configured("mobilenet_v2"), image, most=2)
    yield against_eager("ConvNeXt-tiny", configured("convnext"), image, most=2.2)
    yield against_eager("LSTM, 2 x 512, 64 steps", nn.LSTM(512, 512, 2), torch.randn(64, 1, 512), most=4)


def scaling():
    """Each size has a process of its own, whose memory starts clean."""
    script = Path(__file__).with_name("scaling.py")
    for axis in ("layers", "batch", "tiles", "chips", "sequence"):
        small, large = (
            map(float, subprocess.check_output([sys.executable, script, axis, factor]).split())
            for factor in ("1", "10")
        )
        for (what, unit), before, after in zip((("time", "s"), ("memory", "MB")), small, large, strict=True):
            yield ratio(f"Ten times the {axis}: {what}", after, before, unit, most=12)


def zigzag():
    python = os.environ.get("ZIGZAG_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import zigzag"], capture_output=True).returncode:
        sys.exit(
            "ZigZag is missing. `make benchmark` installs it, or set ZIGZAG_PYTHON to a Python that has it."
        )
    with tempfile.TemporaryDirectory() as folder:

        def timed(*command):
            return seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))

        theirs = timed(os.path.abspath(python), "-c", ZIGZAG)
        ours = statistics.median(timed(sys.executable, "-m", "tilesim", "run", "resnet18") for _ in range(3))
    yield ratio("ZigZag / tilesim run resnet18", theirs, ours, least=22)


def main():
    parts = {part.__name__: part for part in (models, compiling, advice, training, others, scaling, zigzag)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default all")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    os.environ.pop("TILESIM_CHECK", None)
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    return judged(row for name in chosen for row in parts[name]())


if __name__ == "__main__":
    sys.exit(main())
