"""Whole training steps give the same weights and gradients whether or not they are replayed."""

import contextlib

import numpy as np
import pytest
from support import sample

import gputensor as gt
from gputensor import nn


@pytest.fixture(params=["host", "native"])
def place(request):
    gt.config.min_device_size = 1 << 16
    with gt.use_device("host" if request.param == "host" else request.getfixturevalue("native")):
        yield


class Model:
    """Each letter of a schedule is one of its methods."""

    def __init__(self):
        gt.random.seed(0)
        self.x, self.labels = gt.zeros((6, 5), np.float32), gt.zeros(6, int)
        self.params = [gt.asarray(sample(shape), requires_grad=True) for shape in ((5, 8), (8,), (8, 3))]
        self.optimiser, self.loss = nn.Adam(self.params, 0.05), None

    def b(self):
        w1, bias, w2 = self.params
        self.loss = nn.cross_entropy(nn.dropout(np.tanh(self.x @ w1 + bias), 0.25) @ w2, self.labels)
        self.loss.backward()

    def s(self):
        self.optimiser.step()

    def z(self):
        self.optimiser.zero_grad()

    def follow(self, schedule):
        for letter in schedule:
            getattr(self, letter)()


def history(first, block, after, replay):
    model, tape, seen = Model(), None, []
    model.follow(first)
    for round in range(4):
        model.x.upload(sample((6, 5), seed=round))
        model.labels.upload(sample(6, int, round) % 3)
        if not replay:
            model.follow(block)
        elif tape is None:
            with gt.CommandBuffer() as tape:
                model.follow(block)
            loss = model.loss
        else:
            tape.run()
        if "b" in block:
            seen.append(float(loss if replay else model.loss))
        model.follow(after)
        model.optimiser.lr = 0.05 / (2 + round)
        seen += [p.detach().download() for p in model.params]
        seen += [np.nan if p.grad is None else p.grad.download() for p in model.params]
    return seen


@pytest.mark.parametrize(
    ("first", "block", "after"),
    [
        ("", "zbs", ""),
        ("", "zbs", "z"),
        ("", "bsz", ""),
        ("b", "bsz", ""),
        ("", "bsz", "b"),
        ("", "b", ""),
        ("", "b", "sz"),
        ("b", "b", "sz"),
        ("b", "sz", "b"),
        ("", "bbszbs", ""),
    ],
)
def test_any_part_of_a_step_can_be_recorded(place, first, block, after):
    for got, want in zip(*(history(first, block, after, replay) for replay in (True, False)), strict=True):
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5)


def test_gradients_of_parts_of_an_input(place):
    w, rows = gt.ones((3, 2), requires_grad=True), gt.asarray([0, 0])
    with gt.CommandBuffer() as tape:
        w.zero_grad()
        (w[1:] + w[rows] ** 2).sum().backward()
    rows.upload([2, 0])
    tape.run()
    assert w.grad.tolist() == [[2, 2], [1, 1], [3, 3]]


def test_a_bad_label_raises_at_the_next_read(place):
    model = Model()
    with gt.CommandBuffer() as tape:
        model.follow("zbs")
    for label in (3, -1):
        model.labels[2] = label
        tape.run()
        with pytest.raises(IndexError, match="labels"):
            float(model.loss)
    model.labels[2] = 2
    tape.run()
    assert np.isfinite(float(model.loss))


def history_with_a_bad_label(first, block, after, bad_round, replay):
    """Unrecorded, the block ends at the bad label. Nothing reads between it and `after` in a replay."""
    model, tape, seen = Model(), None, []
    model.follow(first)
    for round in range(4):
        gt.random.seed(round)
        model.x.upload(sample((6, 5), seed=round))
        model.labels.upload([0, 1, 2, 0, 1, 3 if round == bad_round else 2])
        error = pytest.raises(IndexError, match="labels") if round == bad_round else contextlib.nullcontext()
        if not replay:
            with error:
                model.follow(block)
        elif tape is None:
            with gt.CommandBuffer() as tape:
                model.follow(block)
        else:
            tape.run()
        model.follow(after)
        if replay:
            with error:
                gt.synchronize()
        seen += [p.detach().download() for p in model.params]
    return seen


@pytest.mark.parametrize("bad_round", [0, 2])
@pytest.mark.parametrize(
    "schedule",
    [("", "zbs", ""), ("", "bsz", ""), ("b", "bsz", ""), ("", "zb", "s"), ("", "b", "s")],
    ids="-".join,
)
def test_a_step_with_a_bad_label_stops_there(place, schedule, bad_round):
    got, want = (history_with_a_bad_label(*schedule, bad_round, replay) for replay in (True, False))
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_a_run_is_a_write_to_saved_values(place):
    w, x = gt.ones(3, requires_grad=True), gt.ones(3)
    with gt.CommandBuffer() as tape:
        x += 1
    y = (w * x).sum()
    tape.run()
    y.backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_the_blocks_graph_lasts_until_the_first_run(place):
    w = gt.zeros(3, requires_grad=True)
    with gt.CommandBuffer() as tape:
        y = np.exp(w)
    y.backward()
    assert w.grad.tolist() == [1, 1, 1]
    tape.run()
    with pytest.raises(gt.GradientError, match="CommandBuffer"):
        y.sum().backward()


def test_an_earlier_graph_keeps_its_values(place):
    w, x = gt.ones(3, requires_grad=True), gt.ones(3)
    y = (w * x).sum()
    with gt.CommandBuffer() as tape:
        y.backward()
    x.upload([5, 5, 5])
    tape.run()
    assert w.grad.tolist() == [2, 2, 2]


def test_a_gradient_that_the_block_found_missing(place):
    model = Model()
    with gt.CommandBuffer() as tape:
        model.s()
    model.b()
    with pytest.raises(gt.ReplayError, match="None"):
        tape.run()
