"""Where releases of NumPy differ, we do as the installed one does."""

import numpy as np


def is_at_least(release: str) -> bool:
    """Whether NumPy is of a release such as "2.6" or "2.2.5", a later one, or a preview of it."""
    full = release if release.count(".") == 2 else f"{release}.0"
    return bool(np.lib.NumpyVersion(np.__version__) >= f"{full}.dev0")
