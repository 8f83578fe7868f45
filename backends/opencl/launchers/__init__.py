"""One module an algorithm: it picks a kernel's shape for the device and the data, and launches it."""

import importlib
import pkgutil


def register() -> None:
    """Import every launcher, which attaches it to its primitive."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
