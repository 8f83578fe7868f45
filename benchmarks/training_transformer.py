"""One training step of the transformer example, and its twin in PyTorch, on a fixed batch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from examples import train_characters as example
from examples.train_characters import Sizes, Weights

SMALL = Sizes(vocabulary=96)
#: The smallest GPT-2, with 124 million parameters.
LARGE = Sizes(vocabulary=50257, context=1024, width=768, heads=12, layers=12)
# Low enough that the large network's loss falls from the first step on.
_RATE = 1e-4


@lru_cache(1)
def _start(sizes: Sizes, batch: int) -> tuple[Weights, np.ndarray]:
    rng = np.random.default_rng(0)
    return example.initial_weights(sizes, rng), rng.integers(
        sizes.vocabulary, size=(batch, sizes.context + 1)
    )


def ours(sizes: Sizes, batch: int) -> tuple[Callable[[], Any], Weights]:
    """The step, which returns its loss, and the weights that it changes."""
    trainer = example.Trainer(sizes, *_start(sizes, batch), _RATE)
    return trainer.step, trainer.weights


def pytorch(sizes: Sizes, batch: int, device: str) -> tuple[Callable[[], Any], Weights]:
    """The same network, weights and optimiser."""
    import torch
    from torch.nn import functional

    initial, rows = _start(sizes, batch)
    weights = {name: torch.tensor(w, device=device, requires_grad=True) for name, w in initial.items()}
    tokens, labels = (
        torch.tensor(rows[:, :-1], device=device),
        torch.tensor(rows[:, 1:].ravel(), device=device),
    )
    optimiser = torch.optim.Adam(weights.values(), lr=_RATE)

    def linear(name: str, x: Any) -> Any:
        return functional.linear(x, weights[name], weights[f"{name} bias"])

    def norm(name: str, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], weights[name], weights[f"{name} bias"])

    def logits() -> Any:
        x = functional.embedding(tokens, weights["tokens"]) + weights["positions"]
        for layer in range(sizes.layers):
            qkv = linear(f"{layer} qkv", norm(f"{layer} attention norm", x))
            q, k, v = (each.unflatten(2, (sizes.heads, -1)).transpose(1, 2) for each in qkv.chunk(3, 2))
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + linear(f"{layer} merge", heads.transpose(1, 2).flatten(2))
            hidden = linear(f"{layer} expand", norm(f"{layer} mlp norm", x))
            x = x + linear(f"{layer} shrink", functional.gelu(hidden))
        return functional.linear(norm("last norm", x), weights["tokens"])

    def step() -> Any:
        optimiser.zero_grad()
        loss = functional.cross_entropy(logits().flatten(0, 1), labels)
        loss.backward()
        optimiser.step()
        return loss

    return step, weights
