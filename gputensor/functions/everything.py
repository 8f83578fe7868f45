"""Importing this loads every function and gradient rule, and all that a call needs to reach one.

It takes about as long as importing NumPy, so the drop-in does without until some call needs it.
"""

import importlib
import pkgutil

import gputensor.autograd
import gputensor.dispatch.protocols
import gputensor.functions
from gputensor.engine import hooks

# Adding a function is adding a file.
for _package in (gputensor.autograd, gputensor.functions):
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        if _module.name != __name__:
            importlib.import_module(_module.name)

hooks.has_functions = True
