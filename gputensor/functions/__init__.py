"""NumPy's functions on TensorBuffers, a module for each chapter of its reference.

A module through which a user can first come here imports this package before any chapter. Python then makes
it wait for another thread that is loading them, where importing a chapter would deadlock with that thread.
"""

import importlib
import pkgutil

# A chapter registers its functions as it is imported, so adding one is adding a file.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
