"""NumPy's functions on TensorBuffers, a package for each chapter of its reference.

Importing this package loads every function, and all that a call needs to reach one. A module through which a
user can first come here imports it before any chapter. Python then makes that module wait for another thread
that is loading the chapters, where importing one of them could deadlock with that thread.
"""

import importlib
import pkgutil

import gputensor.autograd
import gputensor.dispatch.protocols  # noqa: F401
from gputensor.engine import hooks

# A module registers its functions as it is imported, so adding one is adding a file.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

hooks.has_functions = True
