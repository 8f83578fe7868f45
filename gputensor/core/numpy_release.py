"""Where releases of NumPy differ, we do as the installed one does."""

import numpy as np


def is_at_least(release: str) -> bool:
    """Whether NumPy is of a release such as "2.6", a later one, or a preview of it."""
    return bool(np.lib.NumpyVersion(np.__version__) >= f"{release}.0.dev0")
