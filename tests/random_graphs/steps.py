"""The lines that a random graph is made of.

`{x}` is an earlier tensor, `{y}` another, and `{like}` one that broadcasts to `{x}`. `{axis}` and `{other}`
are axes of `{x}`, the first of length `{size}`. `{part}` indexes a part of `{x}`, and `{order}` permutes it.
`{width}` and `{hidden}` are sizes of layers, and `{float}` is a floating type.
All but the last list give exact results for small multiples of a quarter, in any order of summing.
"""

VIEWS = [
    "{x}[{part}]",
    "{x}[{part}]",
    "{x}.transpose({axis}, {other})",
    "{x}.permute({order})",
    "{x}.reshape({factors})",
    "{x}.view({factors})",
    "{x}.flatten()",
    "{x}.unsqueeze({axis})",
    "{x}.squeeze()",
    "{x}.select({axis}, {place})",
    "{x}.expand({small}, *{x}.shape)",
    "{x}.diagonal({small} - 2, {axis}, {other})",
    "{x}.unfold({axis}, {small}, 2)",
    "{x}.chunk({small}, {axis})[-1]",
    "{x}.unbind({axis})[{place}]",
    "{x}.detach()",
    "{x}.contiguous()",
]

FUNCTIONS = [
    "{x} + {like}",
    "{like} - {x}",
    "{x} * {like}",
    "{x} * {x}",
    "{x}.unsqueeze(-1) + {y}.flatten()[:3]",
    "{x} * 0.5 + {small}",
    "{x} % {small}",
    "{x}.div({small}, rounding_mode='floor')",
    "{x}.relu()",
    "{x}.clamp(-1, {small})",
    "{x} > {like}",
    "{x} ^ {like}",
    "torch.maximum({x}, {like})",
    "torch.where({like} > 0, {x}, {y}.flatten()[-1])",
    "{x}.abs().to({dtype})",
    "{x}.float()",
    "{x}.to({float}).to({x}.dtype)",
    "tilesim.recomputationCheckpoint({x})",
    "{x}.clone()",
    "torch.full_like({x}, {small})",
    "{x}.flip({axis})",
    "{x}.roll({small}, {axis})",
    "{x}.tril({small} - 2)",
    "{x}.repeat_interleave(2, {axis})",
    "torch.cat([{x}, {like}.expand_as({x}), {x}], {axis})",
    "torch.stack([{x}, {x} + 1], {axis})",
    "F.pad({x}, ({small}, 1), value=1)",
    "{x}.sum({axis}, keepdim={flag})",
    "{x}.sum()",
    "{x}.amax({axis}, keepdim={flag})",
    "{x}.argmin({axis})",
    "{x}.any({axis})",
    "{x}.cumsum({axis})",
    "{x}.sort(dim={axis}, stable=True)[{flag}]",
    "{x}.index_select({axis}, {y}.flatten()[:5].long() % {size})",
    "{x}.gather({axis}, {like}.expand_as({x}).long() % {size})",
    "{x}.scatter_add({axis}, {like}.expand_as({x}).long() % {size}, {x})",
    "F.max_pool1d({x}, 3, {small}, 1)",
]

# `setWeightType` would round what these take for a weight.
PRODUCTS = [
    "{x} @ {x}.mT",
    "{x} @ {y}.flatten().repeat(99)[: {x}.shape[-1] * 3].view(-1, 3).to({x}.dtype)",
    "F.linear({x}, self.weight(torch.float, 6, 40)[:, : {x}.shape[-1]].to({x}.dtype)).relu()",
    "F.conv1d({x}, self.weight(torch.float, 6, 40)[:, : 3 * {x}.shape[-2]].reshape(6, -1, 3).to({x}.dtype))",
    "{x} @ self.weight({dtype}, {x}.shape[-1], {width}).to({x}.dtype)",
]

_LINEAR = "F.linear({x}, self.weight({x}.dtype, {width}, {x}.shape[-1]), self.weight({x}.dtype, {width}))"
_HIDDEN = "F.linear({x}, self.weight({x}.dtype, {hidden}, {x}.shape[-1])).clamp(0, 2).round()"
_CONV = "F.conv1d({x}, self.weight({x}.dtype, {width}, {x}.shape[-2], 3), None, {small}, 1)"
LAYERS = [
    _LINEAR,
    _LINEAR + ".relu()",
    "{x} @ self.weight({x}.dtype, {width}, {x}.shape[-1]).mT",
    "F.linear(" + _HIDDEN + ", self.weight({x}.dtype, {width}, {hidden}))",
    "F.linear("
    + _HIDDEN.replace(".round()", "")
    + ", self.weight({x}.dtype, {x}.shape[-1], {hidden})) + {x}",
    _CONV,
    "F.conv1d(" + _CONV + ".clamp(-1, 1), self.weight({x}.dtype, 6, {width}, 2), None, 1, 1)",
    "F.conv2d({x}, self.weight({x}.dtype, {width}, {x}.shape[-3], 2, 2), self.weight({x}.dtype, {width}))",
    "F.embedding({x}.long() % {hidden}, self.weight({float}, {hidden}, {width}))",
]

CHANGES = [
    "{x}.add_({like})",
    "{x}.mul_({like})",
    "{x}.copy_({like})",
    "{x}.copy_({like})",
    "{x}.add_({x})",
    "{x}.sub_({small})",
    "{x}.zero_()",
    "{x}.relu_()",
    "{x}.neg_()",
    "{x}.clamp_(0, {small})",
    "{x}.masked_fill_({like} > 0, 1)",
    "{x}.cumsum_({axis})",
    "{x}[{part}] = {small}",
    "{x}[{part}] *= 2",
    "{x}[{part}] = {y}.flatten()[0].clone()",
    "{x}.transpose({axis}, {other})[-1].add_(1)",
    "{x}.permute({order}).view(-1)[::2].add_(1)",
    "{x}.permute({order}).flatten()[0].add_(1)",
    "{x}.tril_({small} - 2)",
    "{x}.index_fill_({axis}, {y}.flatten()[:2].long() % {size}, 1)",
    "{x}.index_add_({axis}, {y}.flatten()[:1].long() % {size}, {x}.narrow({axis}, 0, 1).clone())",
    "{x}.scatter_({axis}, {like}.expand_as({x}).long() % {size}, 1)",
    "torch.add({like}.expand_as({x}), 1, out={x})",
    "self.s = self.s + {y}.flatten()[0].to(self.s.dtype)",
]

# These round, so nothing reads their results: a comparison could turn the last digit into any error.
ENDINGS = [
    "{x}.float().softmax({axis})",
    "({x}.float() / 7).tanh()",
    "{x}.float().mean({axis})",
    "F.gelu({x}.float()) + {like}",
    "F.layer_norm({x}.float(), {x}.shape[-1:], eps=0.1)",
]
