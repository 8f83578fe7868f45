"""The transformer example."""

import re

import pytest
from support import make_device

import gputensor as gt
from examples import train_characters

# Which letter follows an "a" depends on the one before it, which only attention can see.
TEXT = "xa1 ya2 za3 " * 20


@pytest.mark.parametrize("variant", ["host", pytest.param("native", marks=pytest.mark.load)])
def test_it_learns_what_takes_attention(variant, tmp_path, capsys):
    path = tmp_path / "text.txt"
    path.write_text(TEXT)
    sizes = ["--context=12", "--width=32", "--layers=1", "--batch=8"]
    with gt.use_device(make_device(variant)):
        train_characters.main([str(path), *sizes, "--steps=200", "--sample=36", "--temperature=0"])
    *_, losses, _, written = capsys.readouterr().out.splitlines()
    first, last = map(float, re.findall(r"\d+\.\d+", losses))
    assert first > 1.5
    assert last < 0.2  # a model of single characters cannot go below 0.55
    assert written == TEXT[:36]


def test_the_default_text_and_bad_arguments(tmp_path):
    assert "TensorBuffer" in train_characters.documentation()
    (tmp_path / "short.txt").write_text("too short")
    for arguments in [str(tmp_path / "short.txt")], [str(tmp_path / "missing.txt")], ["--heads=7"]:
        with pytest.raises(SystemExit):
            train_characters.main(arguments)
