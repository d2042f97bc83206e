"""Serial and parallel plans for an Inception block, and what the memory proportion trades."""

import warnings

import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from tilesim import MultiConv, MultiConvPlanType


class Inception(nn.Module):
    """Block 4a of GoogLeNet: four 1x1 convolutions side by side, and then a 3x3 beside a 5x5."""

    def __init__(self, scope):
        super().__init__()
        self.scope = scope
        self.direct, self.pooled = nn.Conv2d(480, 192, 1), nn.Conv2d(480, 64, 1)
        self.narrow3, self.wide3 = nn.Conv2d(480, 96, 1), nn.Conv2d(96, 208, 3, padding=1)
        self.narrow5, self.wide5 = nn.Conv2d(480, 16, 1), nn.Conv2d(16, 48, 5, padding=2)

    def forward(self, x):
        with self.scope:
            a, b, c = (conv(x).relu() for conv in (self.direct, self.narrow3, self.narrow5))
            d = self.pooled(F.max_pool2d(x, 3, 1, 1)).relu()
        with self.scope:
            b, c = self.wide3(b).relu(), self.wide5(c).relu()
        return torch.cat([a, b, c, d], 1)


def on_chip(figures):
    return figures["cycles"]["total"] - figures["cycles"]["host"]


def compare_plans():
    x = torch.randn(1, 480, 14, 14)
    for plan in (MultiConvPlanType.Serial, MultiConvPlanType.Parallel):
        result = tilesim.verify(Inception(MultiConv().planType(plan)), x)
        figures = result.profile.to_dict()
        print(f"\n{plan.name}: {on_chip(figures):,} cycles on the chip. {result}")
        for group in (op for op in figures["ops"] if op["kind"] == "multiconv"):
            print(f"  {group['cycles']:,} cycles for")
            for conv in group["members"]:
                tiles = ", ".join(f"{first}-{last}" for first, last in conv["tiles"])
                cost = f"{conv['cycles']:6,} cycles {conv['temp_bytes']:7,} B"
                print(f"    {conv['module']:8} tiles {tiles:10} {cost}")


def memory_curve():
    x, rows = torch.randn(32, 480, 14, 14), []
    for proportion in (0.6, 0.15, 0.1, 0.06, 0.03, 0.015):
        with warnings.catch_warnings(action="ignore"):
            figures = tilesim.estimate(
                Inception(MultiConv().availableMemoryProportions(proportion)), x
            ).to_dict()
        temporary = max(op["temp_bytes"] for op in figures["ops"] if op["kind"] == "multiconv")
        rows.append((proportion, temporary // 1024, on_chip(figures)))

    def bar(value, column):
        return "#" * round(24 * value / max(row[column] for row in rows))

    print(f"\nParallel plans at batch 32\nProportion  {'Temporary KiB per tile':30}  Cycles")
    for proportion, kibibytes, cycles in rows:
        print(f"{proportion:10}  {kibibytes:4} {bar(kibibytes, 1):25}  {cycles:7,} {bar(cycles, 2)}")


if __name__ == "__main__":
    compare_plans()
    memory_curve()
