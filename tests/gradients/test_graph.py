"""Looking into a graph: its arrays, its printed tree, and hooks."""

import io

import numpy as np
import pytest

import gputensor as gt


@pytest.fixture
def graph(native):
    a, b = (gt.asarray([0.0, 2.0], requires_grad=True, label=label) for label in "ab")
    product = a * b
    product.label = "product"
    return a, b, product, (product + np.sqrt(product)).sum()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_graph_tensors_lists_each_array_once_with_inputs_first(graph):
    a, b, product, output = graph
    listed = output.graph_tensors()
    assert [each.id for each in listed[:3]] == [a.id, b.id, product.id] and listed[-1] is output
    assert [each.creator.name for each in listed[2:]] == ["multiply", "sqrt", "add", "sum"]
    assert [each.id for each in output.graph_tensors()] == [each.id for each in listed]
    assert [each.label for each in product.creator.inputs] == ["a", "b"]


def test_print_graph_is_plain_off_a_terminal(graph, capsys):
    a, b, product, output = graph
    *_, root, total, _ = output.graph_tensors()
    output.print_graph()
    assert capsys.readouterr().out.splitlines() == [
        f"#{output.id} sum float64 ()",
        f"  #{total.id} add float64 (2,)",
        f"    #{product.id} 'product' multiply float64 (2,)",
        f"      #{a.id} 'a' input float64 (2,)",
        f"      #{b.id} 'b' input float64 (2,)",
        f"    #{root.id} sqrt float64 (2,)",
        f"      #{product.id} 'product' multiply float64 (2,) (as above)",
    ]


def test_print_graph_is_coloured_on_a_terminal_but_not_by_a_label(graph, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    graph[0].label = "\x1b[31m\nred"
    graph[-1].print_graph(terminal := Terminal())
    colours = [line.strip()[2:4] for line in terminal.getvalue().splitlines()]
    assert colours == ["33", "34", "34", "32", "32", "34", "34"]
    assert "\x1b[31m" not in terminal.getvalue()


def test_a_hook_finds_the_first_gradient_that_is_not_finite(graph):
    seen = []
    with gt.backward_hook(
        lambda node, gradient: seen.append((node.label, bool(np.isfinite(gradient).all())))
    ):
        graph[-1].backward()
    graph[-1].backward()
    assert seen == [(None, True)] * 3 + [("product", False), ("b", False), ("a", False)]


def test_a_hook_lasts_until_it_is_removed(graph):
    seen = []
    hook = gt.backward_hook(lambda node, gradient: seen.append(node))
    graph[2].backward()
    hook.remove()
    graph[2].backward()
    assert [each.label for each in seen] == ["product", "b", "a"]
