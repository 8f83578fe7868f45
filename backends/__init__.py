"""Back ends hold memory and run primitives. They know storages, views and formulas, not tensors."""

from gputensor.backends import discovery
from gputensor.core.device import set_finder

set_finder(discovery.find)
