"""Random programs, run side by side on NumPy and on gputensor. Each kind of program has a module."""

from random_programs.algorithms import Algorithms
from random_programs.batches import Batches
from random_programs.float_errors import FloatErrors
from random_programs.gradients import Gradients
from random_programs.sharing import Sharing
from random_programs.values import Values

KINDS = (Values, Gradients, Sharing, FloatErrors, Batches, Algorithms)
