"""Back ends hold memory and run primitives. They know storages, views and formulas, not tensors."""

from gputensor.backends import discovery
from gputensor.core.device import set_finder
from gputensor.engine import hooks

set_finder(discovery.find)
hooks.started_backends = discovery.started
hooks.find_partner = discovery.find_partner
