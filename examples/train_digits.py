"""Train a small convolutional network on the 8 x 8 handwritten digits that scikit-learn ships.

The data are E. Alpaydin and C. Kaynak's "Optical recognition of handwritten digits" (UCI, 1998). One training
step is recorded, and every later step replays it on a new batch.
"""

import argparse
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

import gputensor as gt
from gputensor import nn

RATE = 1e-2
DROPOUT = 0.3
#: Each layer's weight: (out, in, kh, kw) for a convolution, and (out, in) for a linear layer.
SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "output": (10, 4 * 4 * 32)}

Weights = dict[str, Any]


def load(rng: np.random.Generator) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """NHWC images and their labels: three quarters to train on, and a quarter to hold out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    held, seen = np.split(rng.permutation(len(labels)), [len(labels) // 4])
    return (images[seen], labels[seen]), (images[held], labels[held])


def initial_weights(rng: np.random.Generator) -> Weights:
    """float32 ndarrays, scaled as in He and others, "Delving deep into rectifiers" (2015)."""
    weights = {}
    for name, shape in SHAPES.items():
        weights[name] = rng.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape).astype(np.float32)
        weights[f"{name} bias"] = np.zeros(shape[0], np.float32)
    return weights


def logits(weights: Weights, images: Any, training: bool = True) -> Any:
    """A score for each digit, for each image."""
    x = nn.relu(nn.conv2d(images, weights["first"], weights["first bias"], padding=1, layout="NHWC"))
    x = nn.relu(nn.conv2d(x, weights["second"], weights["second bias"], padding=1))
    x = nn.dropout(nn.max_pool2d(x, 2).reshape(len(x), -1), DROPOUT, training)
    return nn.linear(x, weights["output"], weights["output bias"])


class Trainer:
    """The network, its optimiser, and the batch that a step reads."""

    def __init__(self, images: Any, labels: Any, rng: np.random.Generator) -> None:
        self.weights = {name: gt.asarray(w, requires_grad=True) for name, w in initial_weights(rng).items()}
        self.optimiser = nn.Adam(self.weights, lr=RATE)
        self.images, self.labels = gt.asarray(images), gt.asarray(labels)

    def step(self) -> Any:
        """Learn from the batch, and return its loss."""
        self.optimiser.zero_grad()
        loss = nn.cross_entropy(logits(self.weights, self.images), self.labels)
        loss.backward()
        self.optimiser.step()
        return loss


def train(epochs: int = 20, batch: int = 64, seed: int = 0) -> tuple[float, list[float]]:
    """The held-out accuracy, and the loss at each step."""
    from tqdm import trange

    rng = np.random.default_rng(seed)
    gt.random.seed(seed)
    (images, labels), (held_images, held_labels) = load(rng)
    trainer = Trainer(images[:batch], labels[:batch], rng)
    with gt.CommandBuffer() as tape:
        loss = trainer.step()

    losses, steps = [], len(labels) // batch
    with trange(epochs, desc="training", unit="epoch") as progress:
        for epoch in progress:
            trainer.optimiser.lr = RATE * (1 - epoch / epochs)
            for chosen in rng.permutation(len(labels))[: steps * batch].reshape(steps, batch):
                trainer.images.upload(images[chosen])
                trainer.labels.upload(labels[chosen])
                tape.run()
                losses.append(float(loss))
            progress.set_postfix(loss=f"{np.mean(losses[-steps:]):.4f}")

    with gt.no_grad():
        guesses = logits(trainer.weights, held_images, training=False).argmax(axis=1)
    return float(np.mean(guesses == held_labels)), losses


def plot(losses: list[float], accuracy: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(losses, linewidth=0.8)
    axes.set(xlabel="step", ylabel="training loss", title=f"Digits: {accuracy:.1%} held-out accuracy")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch", type=int, default=64, help="images in a step, up to 1024")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("digits_loss.png"), help="where the loss plot goes")
    options = parser.parse_args()
    if options.epochs < 1 or options.seed < 0 or not 1 <= options.batch <= 1024:
        parser.error("--epochs must be at least 1, --seed at least 0, and --batch from 1 to 1024")

    started = time.perf_counter()
    accuracy, losses = train(options.epochs, options.batch, options.seed)
    print(f"{len(losses)} steps on {gt.default_device().name} in {time.perf_counter() - started:.1f} s")
    print(f"held-out accuracy: {accuracy:.1%}")
    plot(losses, accuracy, options.plot)
    print(f"loss plot: {options.plot}")


if __name__ == "__main__":
    main()
