import csv

import pytest
import torch
from torch import nn

import tilesim
from support import chip, figures, sharded, stack
from tilesim.reports.diff import Comparison
from tilesim.reports.page import report_page
from tilesim.reports.spreadsheet import ops_csv
from tilesim.reports.summary import summary
from tilesim.reports.text import energy

X = torch.ones(8, 32)


def parts(data):
    return data["energy"]["joules_by_part"]


def test_the_parts_add_up_and_follow_from_the_other_figures():
    data = figures(stack(), X, options=chip(16))
    energy = data["energy"]
    assert energy["joules"] == pytest.approx(sum(parts(data).values()))
    assert energy["joules"] == pytest.approx(8 * energy["joules_per_sample"])
    assert energy["joules"] == pytest.approx(energy["watts"] * data["seconds"])
    assert parts(data)["idle"] == pytest.approx(16 * 0.0326 * data["seconds"])
    assert parts(data)["exchange"] == pytest.approx(15e-12 * sum(op["exchange_bytes"] for op in data["ops"]))
    assert (parts(data)["links"], parts(data)["offchip"]) == (0, 0)


def test_without_the_host_the_ops_add_up_to_the_call():
    data = figures(stack(), X, options=chip().enableSyntheticData(True).deviceIterations(4))
    assert 4 * sum(op["joules"] for op in data["ops"]) == pytest.approx(data["energy"]["joules"])


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize(("dtype", "picojoules"), [(torch.half, 1.75), (torch.float, 3.3)])
def test_a_large_product_takes_about_the_published_energy_per_flop(dtype, picojoules):
    x = torch.ones(1024, 1024, dtype=dtype)
    data = figures(torch.matmul, x, x, options=chip(8, data_activity=1, tile_bytes=2**23))
    assert 1 < parts(data)["arithmetic"] / (2 * 1024**3 * picojoules * 1e-12) < 1.15


def test_replicas_multiply_the_energy():
    one = figures(stack(), X, options=chip().enableSyntheticData(True))
    four = figures(stack(), X.repeat(4, 1), options=chip().enableSyntheticData(True).replicationFactor(4))
    assert parts(four) == pytest.approx({part: 4 * joules for part, joules in parts(one).items()})


def test_a_byte_pays_for_each_link_and_a_waiting_chip_for_its_time():
    def model(x, last):
        with tilesim.Block(ipu_id=0):
            x = x.relu()
        with tilesim.Block(ipu_id=last):
            return x.exp()

    for last in (1, 3):
        data = figures(model, X, last, options=sharded(chip(topology="row")))
        assert parts(data)["links"] == pytest.approx(last * 80e-12 * data["links"]["bytes"])
        assert parts(data)["idle"] == pytest.approx((last + 1) * 7 * 0.0326 * data["seconds"])


def test_each_trip_of_a_loop_counts():
    def looped(trips):
        return figures(lambda x: tilesim.for_loop(trips, lambda x: (x @ x.T) @ x, [x]), X)

    one, two, five = (parts(looped(trips))["arithmetic"] for trips in (1, 2, 5))
    assert five - one == pytest.approx(4 * (two - one))
    assert two > 1.9 * one


class Regression(nn.Linear):
    def forward(self, x):
        return tilesim.identity_loss(super().forward(x).square(), "mean")


def test_an_update_counts_once_for_its_micro_batches_and_a_collective_under_links():
    options = chip().replicationFactor(2)
    options.Training.gradientAccumulation(4)
    data = tilesim.trainingModel(Regression(32, 32), options).estimate(X).to_dict()
    (collective,) = (op for op in data["ops"] if op["kind"] == "collective")
    assert parts(data)["links"] == pytest.approx(2 * collective["joules_by_part"]["links"])
    assert parts(data)["links"] == pytest.approx(2 * 80e-12 * data["links"]["bytes"])


def test_every_report_has_it_and_says_what_is_assumed():
    data = figures(stack(), X)
    for text in (" ".join(summary(data).split()), report_page(data)):
        assert energy(data["energy"]["joules_per_sample"]) in text
        assert "every byte moved, is assumed" in text
    assert "Energy of a sample" in Comparison("ab", data, data).text()
    rows = list(csv.DictReader(ops_csv(data).decode("utf-8-sig").splitlines()))
    assert sum(float(row["exchange_joules"]) for row in rows) == pytest.approx(parts(data)["exchange"])
