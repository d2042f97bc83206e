"""The model in several_chips.tilesim. The file is frozen, so this must keep computing the same."""

import torch
import torch.nn.functional as F

import tilesim


def ramp(*shape):
    return torch.linspace(-7, 9, torch.Size(shape).numel()).sin().view(shape)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = torch.nn.Parameter(ramp(2, 1, 3, 3))
        self.mix = torch.nn.Parameter(ramp(8, 8) / 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        tilesim.Block.start(ipu_id=0)
        image = F.conv2d(x, self.kernel) + self.calls.add_(1) / 8
        pooled, places = F.max_pool2d(image, 2, return_indices=True)
        spread = torch.ops.aten.max_pool2d_with_indices_backward(
            pooled, image, [2, 2], [2, 2], [0, 0], [1, 1], False, places
        )
        row = pooled.flatten(1) + spread.sum(2).flatten(1)
        tilesim.Block.start(ipu_id=1)
        [row] = tilesim.for_loop(3, lambda row: (row @ self.mix / 4).tanh(), [row])
        row = torch.cond(x.sum() > 0, lambda row: row * 2, lambda row: row - 1, [row])
        order = tilesim.ipu_print_tensor(x.flatten(1)[:, :8].argsort(1), "order")
        return row.gather(1, order).cumsum(1), row.scatter_add(1, order, row)
