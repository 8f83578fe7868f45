"""Neural-network operations and optimisers. Each operation has a gradient, and runs on every device."""

import gputensor.functions.everything as _everything  # noqa: F401
from gputensor.namespace.pickle_names import publish as _publish
from gputensor.nn.activations import gelu, log_softmax, relu, sigmoid, silu, softmax
from gputensor.nn.aft import aft_full
from gputensor.nn.attention import scaled_dot_product_attention
from gputensor.nn.convolution import conv2d
from gputensor.nn.dense import dropout, linear
from gputensor.nn.lookup import embedding, scatter_add_rows
from gputensor.nn.losses import cross_entropy
from gputensor.nn.normalisation import layer_norm, rms_norm
from gputensor.nn.optimisers import SGD, Adam
from gputensor.nn.pooling import avg_pool2d, max_pool2d, min_pool2d
from gputensor.nn.windows import im2col

__all__ = [
    "SGD",
    "Adam",
    "aft_full",
    "avg_pool2d",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "im2col",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "min_pool2d",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "scatter_add_rows",
    "sigmoid",
    "silu",
    "softmax",
]

_publish(__name__, __all__)
