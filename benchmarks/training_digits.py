"""One training step of the digits example, and its twin in PyTorch, on a fixed batch on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from examples import train_digits as digits


def _batch(size: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(1)
    return rng.random((size, 8, 8, 1), np.float32), rng.integers(0, 10, size)


def ours(batch: int) -> tuple[Callable[[], Any], digits.Weights]:
    """The step, which returns its loss, and the weights that it changes."""
    trainer = digits.Trainer(*_batch(batch), np.random.default_rng(0))
    return trainer.step, trainer.weights


def pytorch(batch: int, device: str) -> tuple[Callable[[], Any], digits.Weights]:
    """The same network, weights and optimiser. The images are stored channels-last here too."""
    import torch
    from torch.nn import functional

    images, labels = (torch.tensor(each, device=device) for each in _batch(batch))
    initial = digits.initial_weights(np.random.default_rng(0))
    weights = {name: torch.tensor(w, device=device, requires_grad=True) for name, w in initial.items()}
    optimiser = torch.optim.Adam(weights.values(), lr=digits.RATE)

    def step() -> Any:
        optimiser.zero_grad()
        x = images.permute(0, 3, 1, 2)
        for name in ("first", "second"):
            x = functional.relu(functional.conv2d(x, weights[name], weights[f"{name} bias"], padding=1))
        x = functional.dropout(functional.max_pool2d(x, 2).permute(0, 2, 3, 1).flatten(1), digits.DROPOUT)
        loss = functional.cross_entropy(
            functional.linear(x, weights["output"], weights["output bias"]), labels
        )
        loss.backward()
        optimiser.step()
        return loss

    return step, weights
