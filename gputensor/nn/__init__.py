"""Neural-network operations and optimisers. Each operation has a gradient, and runs on every device."""

from gputensor.nn.activations import gelu, log_softmax, relu, sigmoid, silu, softmax
from gputensor.nn.dense import dropout, linear
from gputensor.nn.lookup import embedding, scatter_add_rows
from gputensor.nn.losses import cross_entropy
from gputensor.nn.normalisation import layer_norm, rms_norm
from gputensor.nn.optimisers import SGD, Adam

__all__ = [
    "SGD",
    "Adam",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "rms_norm",
    "scatter_add_rows",
    "sigmoid",
    "silu",
    "softmax",
]
