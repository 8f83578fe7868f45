"""Train a small transformer to predict the next character of a text, then sample from it.

The network is that of Radford and others, "Language models are unsupervised multitask learners" (2019), in
miniature. With no file it learns gputensor's own documentation. One training step is recorded, and every
later step replays it on a new batch.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gputensor as gt
from gputensor import nn

RATE = 5e-3
# Reading a loss waits for the device, so the bar shows only some.
SHOW_EVERY = 20

Weights = dict[str, Any]


class Sizes(NamedTuple):
    vocabulary: int
    context: int = 64
    width: int = 64
    heads: int = 2
    layers: int = 2


def initial_weights(sizes: Sizes, rng: np.random.Generator) -> Weights:
    """float32 ndarrays. A layer's weight has the layer's name, and its bias has "bias" after that."""
    width = sizes.width
    shapes: dict[str, tuple[int, ...]] = {"last norm": (width,)}
    for layer in range(sizes.layers):
        shapes |= {
            f"{layer} attention norm": (width,),
            f"{layer} qkv": (3 * width, width),
            f"{layer} merge": (width, width),
            f"{layer} mlp norm": (width,),
            f"{layer} expand": (4 * width, width),
            f"{layer} shrink": (width, 4 * width),
        }

    def noise(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * (0.5 / width**0.5)

    weights = {"tokens": noise(sizes.vocabulary, width), "positions": noise(sizes.context, width)}
    for name, shape in shapes.items():
        weights[name] = np.ones(shape, np.float32) if name.endswith("norm") else noise(*shape)
        weights[f"{name} bias"] = np.zeros(shape[0], np.float32)
    return weights


def logits(weights: Weights, tokens: Any, sizes: Sizes) -> Any:
    """For `tokens` of shape (batch, context), a score for each token that might follow each of them."""

    def through(function: Any, name: str, x: Any) -> Any:
        return function(x, weights[name], weights[f"{name} bias"])

    x = nn.embedding(tokens, weights["tokens"]) + weights["positions"]
    for layer in range(sizes.layers):
        qkv = through(nn.linear, f"{layer} qkv", through(nn.layer_norm, f"{layer} attention norm", x))
        q, k, v = qkv.reshape(*tokens.shape, 3, sizes.heads, -1).transpose(2, 0, 3, 1, 4)
        heads = nn.scaled_dot_product_attention(q, k, v, causal=True)
        x = x + through(nn.linear, f"{layer} merge", heads.transpose(0, 2, 1, 3).reshape(x.shape))
        hidden = through(nn.linear, f"{layer} expand", through(nn.layer_norm, f"{layer} mlp norm", x))
        x = x + through(nn.linear, f"{layer} shrink", nn.gelu(hidden))
    return nn.linear(through(nn.layer_norm, "last norm", x), weights["tokens"])


class Trainer:
    """The network, its optimiser, and the batch that a step reads: rows of `context + 1` tokens."""

    def __init__(self, sizes: Sizes, weights: Weights, batch: np.ndarray, rate: float = RATE) -> None:
        self.sizes = sizes
        self.weights = {name: gt.asarray(w, requires_grad=True) for name, w in weights.items()}
        self.optimiser = nn.Adam(self.weights, lr=rate)
        self.batch = gt.asarray(batch)

    def step(self) -> Any:
        """Learn from the batch, and return its loss."""
        self.optimiser.zero_grad()
        loss = nn.cross_entropy(logits(self.weights, self.batch[:, :-1], self.sizes), self.batch[:, 1:])
        loss.backward()
        self.optimiser.step()
        return loss


def train(
    tokens: np.ndarray, sizes: Sizes, steps: int, batch: int, rng: np.random.Generator
) -> tuple[Weights, list[float]]:
    """The trained weights, and the loss at some of the steps."""
    from tqdm import trange

    windows = np.lib.stride_tricks.sliding_window_view(tokens, sizes.context + 1)

    def draw() -> np.ndarray:
        return windows[rng.integers(len(windows), size=batch)]

    trainer = Trainer(sizes, initial_weights(sizes, rng), draw())
    with gt.CommandBuffer() as tape:
        loss = trainer.step()

    losses = [float(loss)]
    with trange(1, steps, initial=1, total=steps, desc="training", unit="step") as progress:
        for step in progress:
            trainer.batch.upload(draw())
            tape.run()
            if (step + 1) % SHOW_EVERY == 0 or step + 1 == steps:
                losses.append(float(loss))
                progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
                trainer.optimiser.lr = RATE * (1 - step / steps)
    return trainer.weights, losses


def sample(
    weights: Weights,
    sizes: Sizes,
    start: np.ndarray,
    length: int,
    temperature: float,
    rng: np.random.Generator,
) -> list[int]:
    """`length` tokens to follow the `context` tokens of `start`."""
    tokens, window = list(start), gt.asarray(start[None])
    with gt.no_grad(), gt.CommandBuffer() as tape:
        scores = logits(weights, window, sizes)[0, -1]
    for _ in range(length):
        window.upload(np.array([tokens[-sizes.context :]]))
        tape.run()
        # The largest score after Gumbel noise is a draw from the softmax.
        tokens.append(np.argmax(np.asarray(scores) + temperature * rng.gumbel(size=sizes.vocabulary)))
    return tokens[sizes.context :]


def documentation() -> str:
    """The prose of the project's own pages, without their tables."""
    pages = sorted((Path(__file__).resolve().parent.parent / "docs").glob("*.md"))
    lines = (line for page in pages for line in page.read_text("utf-8").splitlines(keepends=True))
    return "".join(line for line in lines if not line.startswith("|"))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file to learn")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=16, help="passages in a step")
    for name, default in Sizes._field_defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--sample", type=int, default=400, help="characters to write at the end")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    shape = [getattr(options, name) for name in Sizes._field_defaults]
    if min(options.steps, options.batch, *shape) < 1 or options.width % options.heads or options.seed < 0:
        parser.error(
            "steps and sizes must be at least 1, --width a multiple of --heads, and --seed at least 0"
        )
    try:
        text = options.text.read_text("utf-8") if options.text else documentation()
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read the text: {error}")
    if len(text) <= options.context:
        parser.error(f"the text has {len(text)} characters, and needs more than --context, {options.context}")

    codes, tokens = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    sizes, rng = Sizes(len(codes), *shape), np.random.default_rng(options.seed)
    started = time.perf_counter()
    weights, losses = train(tokens, sizes, options.steps, options.batch, rng)
    print(f"{options.steps} steps on {gt.default_device().name} in {time.perf_counter() - started:.1f} s")
    print(f"training loss on {len(text):,} characters: {losses[0]:.2f} at first, {losses[-1]:.2f} at last\n")
    written = sample(weights, sizes, tokens[: sizes.context], options.sample, options.temperature, rng)
    print("".join(chr(codes[token]) for token in written))


if __name__ == "__main__":
    main()
