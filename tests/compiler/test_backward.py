"""Torch's autograd under the recorder: the loss, hooks, checkpoints, norms and attention."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import tilesim
from support import chip, line_of
from training_support import Trained, Twins, check_gradients, gradients_on_tiles, ops_of, recomputing


class Losses(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(3, 2), function

    def forward(self, x):
        return self.function(self.layer(x), x[:, :2])


def gradient_of(function):
    torch.manual_seed(0)
    return gradients_on_tiles(Losses(function), torch.randn(4, 3))[0]["layer.weight"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, t: y.sum(), "Couldn't find a loss"),
        (
            lambda y, t: F.mse_loss(y, t) + 5 * F.l1_loss(y, t),
            "Multiple independent losses.*test_backward.py",
        ),
        (lambda y, t: F.mse_loss(y, t, reduction="none"), "must be a scalar tensor"),
        (lambda y, t: F.mse_loss(y.detach(), t), "has no gradient"),
        (lambda y, t: tilesim.identity_loss(y, "max"), "Unsupported reduction type"),
        (lambda y, t: tilesim.for_loop(2, torch.sin, [y]), r"for_loop\(\) is only supported in inference"),
        (
            lambda y, t: tilesim.cond(t[0, 0] > 0, torch.sin, [y], torch.cos, [y]),
            r"cond\(\) is only supported",
        ),
        (lambda y, t: tilesim.CPU(torch.sin, "sine")(y), r"CPU\(\) is only supported"),
        (lambda y, t: tilesim.recomputationCheckpoint(3), "All inputs must be tensors"),
    ],
)
def test_errors(function, message):
    with pytest.raises(tilesim.Error, match=message):
        gradient_of(function)


def test_the_backward_pass_starts_at_the_final_loss():
    def halved(y, t):
        loss = F.mse_loss(y, t)
        loss *= 0.5
        return loss

    plain = gradient_of(F.mse_loss)
    with pytest.warns(UserWarning, match=f"{line_of(halved, '0.5')} computes with the loss"):
        torch.testing.assert_close(gradient_of(halved), plain)
    torch.testing.assert_close(
        gradient_of(lambda y, t: tilesim.identity_loss(halved(y, t), "none")), plain / 2
    )
    torch.testing.assert_close(
        gradient_of(lambda y, t: (F.mse_loss(y, t), F.l1_loss(y.detach(), t), y)[1:]), plain
    )


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return 2 * gradient * weight, (gradient * x).sum(0)


def test_hooks_and_custom_functions_mean_what_they_do_in_torch():
    def forward(m, x):
        y = Doubling.apply(m.first(x), m.scale) * m.scale
        y.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
        return m.second(y)

    model = Trained(forward, first=nn.Linear(3, 4), second=nn.Linear(4, 2), scale=torch.randn(4))
    model.scale.register_hook(lambda gradient: gradient.tanh())
    model.first.bias.register_post_accumulate_grad_hook(lambda x: x.grad.mul_(3).neg_() is None or None)
    model.second.register_full_backward_hook(lambda _module, inputs, _outputs: (inputs[0] + 1,))
    executor = check_gradients(model, torch.randn(5, 3))
    assert any(
        op["origins"][0]["source"] == line_of(Doubling.forward, "x * weight")
        for op in ops_of(executor, role="backward")
    )


def test_a_parameter_in_a_closure_gets_its_gradient_and_no_fake():
    layer = nn.Linear(3, 3)
    held = [layer.weight]
    model = Trained(lambda m, x: m.layer(x) @ held[0], layer=layer)
    gradients_on_tiles(model, torch.randn(2, 3))
    assert layer.weight.grad is None
    check_gradients(model, torch.randn(2, 3))


def test_a_penalty_on_a_gradient_is_differentiated():
    def forward(m, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(m.layer(x).tanh().sum(), x, create_graph=True)[0].square()

    check_gradients(Trained(forward, layer=nn.Linear(3, 4)), torch.randn(5, 3))


@pytest.mark.parametrize("parts", [1, 2])
def test_weights_that_are_returned_unread_or_changed_in_forward(parts):
    model = Trained(lambda m, x: m.a + x.sum() + m.b, a=torch.randn(3), b=torch.randn(3))
    model.register_forward_hook(lambda m, _, result: (m.a.detach(), result[1]))
    options = chip()
    options.Training.gradientAccumulation(parts)
    twins = Twins(model, options=options).train([(torch.ones(2),)])
    torch.testing.assert_close(twins.executor(torch.ones(2))[0], twins.twin.a)

    table = Trained(lambda m, rows: m.table(rows), table=nn.Embedding(6, 3, max_norm=1.0))
    twins, data = Twins(table, options=options), [(torch.tensor([0, 4]),)] * 2
    if parts == 1:
        twins.train(data).check()
    else:
        with pytest.raises(tilesim.Error, match=r"changes table\.weight in place"):
            twins.train(data)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_torchs_checkpoint_recomputes(is_reentrant):
    block = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU(), nn.Linear(6, 4))
    model = Trained(
        lambda m, x: checkpoint(m.block, m.first(x), use_reentrant=is_reentrant),
        first=nn.Linear(3, 4),
        block=block,
    )
    twins = Twins(model, lambda own: torch.optim.SGD(own, 0.05)).train([(torch.randn(5, 3),)] * 2).check(1e-4)
    assert "block.0" in {op["module"] for op in ops_of(twins.executor, role="recompute", kind="matmul")}
    assert "block.3" in {op["module"] for op in ops_of(twins.executor, role="backward", kind="matmul")}


RANDOMS = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "channels": lambda x: F.dropout1d(x, 0.5),
    "noise": lambda x: x * torch.randn_like(x) * torch.rand(x.shape),
}


@pytest.mark.parametrize("way", ["kept", "ours", "torch", "reentrant"])
@pytest.mark.parametrize("name", RANDOMS)
def test_the_backward_pass_sees_the_same_random_numbers(name, way):
    def forward(m):
        if way in ("torch", "reentrant"):
            return checkpoint(RANDOMS[name], m.weight, use_reentrant=way == "reentrant")
        return tilesim.recomputationCheckpoint(RANDOMS[name](m.weight) * 1) + 0

    model, before = Trained(forward, weight=torch.ones(3, 37, 29)), torch.get_rng_state()
    gradients, (y, _), executor = gradients_on_tiles(model, options=recomputing() if way == "ours" else None)
    torch.testing.assert_close(gradients["weight"], y * torch.arange(y.numel()).view(y.shape).sin())
    assert y.std() > 0.5
    assert not executor()[0].equal(y)
    assert bool(ops_of(executor, role="recompute") or "(recompute)" in executor.graph()) == (way != "kept")
    assert torch.get_rng_state().equal(before)


NORMS = {
    "batch": lambda: nn.BatchNorm2d(6),
    "plain batch": lambda: nn.BatchNorm2d(6, affine=False, track_running_stats=False),
    "frozen batch": lambda: nn.BatchNorm2d(6).eval(),
    "instance": lambda: nn.InstanceNorm2d(6, affine=True),
    "group": lambda: nn.GroupNorm(2, 6),
    "plain group": lambda: nn.GroupNorm(6, 6, affine=False),
    "layer": lambda: nn.LayerNorm([3, 5]),
    "unbiased layer": lambda: nn.LayerNorm(5, bias=False),
    "rms": lambda: nn.RMSNorm(5),
}


@pytest.mark.parametrize(("dtype", "batch"), [(torch.float, 1), (torch.float, 3), (torch.half, 2)])
@pytest.mark.parametrize("name", NORMS)
def test_norms(name, dtype, batch):
    model = Trained(lambda m: m.norm(m.x), norm=NORMS[name](), x=torch.randn(batch, 6, 3, 5) * 2 + 1)
    for x in model.norm.parameters():
        x.uniform_(0.5, 1.5)
    check_gradients(model.to(dtype), tolerance=1e-4 if dtype == torch.float else 2e-2)


def test_a_layer_norm_of_one_row_or_one_column():
    for shape in ([5], [4, 1]):
        check_gradients(
            Trained(lambda m: m.norm(m.x), norm=nn.LayerNorm(shape[-1]), x=torch.randn(shape)), tolerance=1e-3
        )


@settings(max_examples=settings().max_examples // 2)
@given(
    st.tuples(*[st.integers(1, 3)] * 3),
    st.tuples(*[st.integers(1, 9)] * 2),
    st.sampled_from(["none", "causal", "bool", "learnt"]),
    st.sampled_from([0.6, 1e-3, 2e-4]),
)
def test_attention(counts, lengths, mask, proportion):
    (batch, heads, repeats), (rows, columns) = counts, lengths
    allowed = torch.rand(batch, 1, rows, columns) > 0.3

    def forward(m):
        given = {"bool": allowed, "learnt": m.bias}.get(mask)
        y = F.scaled_dot_product_attention(
            m.q, m.k, m.v, given, is_causal=mask == "causal", enable_gqa=repeats > 1
        )
        return y + m.bias.sum()

    shapes = {"q": (heads * repeats, rows, 4), "k": (heads, columns, 4), "v": (heads, columns, 3)}
    tensors = {name: torch.randn(batch, *shape) for name, shape in shapes.items()}
    check_gradients(Trained(forward, bias=torch.randn(rows, columns), **tensors), options=chip(3, proportion))


@pytest.mark.filterwarnings("ignore:No plan")
@pytest.mark.parametrize(
    "options", [chip, recomputing, lambda: chip(3, 1e-3), lambda: recomputing(chip(3, 1e-3))]
)
def test_attention_drops_the_same_weights_both_ways(options):
    def forward(m):
        return (
            tilesim.recomputationCheckpoint(F.scaled_dot_product_attention(m.q, m.k, m.v, dropout_p=0.4) * 1)
            + 0
        )

    # With an identity for its values, it shows its weights.
    model = Trained(
        forward, q=torch.randn(2, 13, 4), k=torch.randn(2, 11, 4), v=torch.eye(11).repeat(2, 1, 1)
    )
    gradients, (y, _), _ = gradients_on_tiles(model, options=options())
    assert 0.25 < (y == 0).float().mean() < 0.55
    assert not (y[0] == 0).equal(y[1] == 0)
    model.function = lambda m: ((m.q @ m.k.mT / 2).softmax(-1) * (y != 0) / 0.6) @ m.v
    with torch.enable_grad():
        model()[1].backward()
    torch.testing.assert_close(gradients, {name: x.grad for name, x in model.named_parameters()})


def test_torchs_transformer_layer_keeps_its_attention_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)
    executor = check_gradients(Trained(lambda m, x: m.layer(x), layer=layer), torch.randn(2, 5, 8))
    assert "attention_backward" in executor.graph("capture")


@pytest.mark.usefixtures("_without_audit")
def test_long_attention_is_cut_to_fit():
    with torch.device("meta"):
        tensors = {name: torch.randn(1, 8, 2048, 32).half() for name in "qkv"}
        model = Trained(lambda m: F.scaled_dot_product_attention(m.q, m.k, m.v, dropout_p=0.1), **tensors)
    assert 8 * 2048**2 * 2 > 96 * 624 * 1024
    assert tilesim.trainingModel(model, chip(96, 0.4)).estimate().fits


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_a_penalty_on_attentions_gradient(dropout):
    def forward(m, x):
        x = x.clone().requires_grad_()
        y = m.layer(x)
        y = y + F.scaled_dot_product_attention(y, y, y, torch.ones(3, 3).tril().bool(), dropout)
        return torch.autograd.grad(y.tanh().sum(), x, create_graph=True)[0].square()

    model, x = Trained(forward, layer=nn.Linear(4, 4)), torch.randn(2, 3, 4)
    if dropout:
        with pytest.raises(tilesim.Error, match="gradient of a gradient"):
            check_gradients(model, x)
    else:
        check_gradients(model, x)


def test_weights_that_share_memory_are_refused():
    model = Trained(lambda m, x: m.b(m.a(x)), a=nn.Linear(3, 3), b=nn.Linear(3, 3))
    model.b.weight.data = model.a.weight.data.t()
    with pytest.raises(tilesim.Error, match="share their memory, and training changes"):
        check_gradients(model, torch.ones(1, 3))
