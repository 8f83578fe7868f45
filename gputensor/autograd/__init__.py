"""Gradients: the backward pass over the tape, and the rules of elementwise operations and reductions."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
