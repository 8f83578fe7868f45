"""Introducing TensorBuffer to the libraries that have to be told of it. None of them is imported for this.

Each `for_*` module imports its library and registers with it. It is loaded as soon as both that library
and gputensor have been imported, in either order.
"""

from gputensor.interop.libraries.importlib_bootstrap import follow

follow(
    {
        "dask.array": f"{__name__}.for_dask_array",
        "dask.sizeof": f"{__name__}.for_dask_sizeof",
        "distributed.shuffle": f"{__name__}.for_distributed",
        "einops._backends": f"{__name__}.for_einops",
        "matplotlib": f"{__name__}.for_matplotlib",
        "matplotlib.figure": f"{__name__}.for_matplotlib_figure",
        "pandas": f"{__name__}.for_pandas",
        "xarray": f"{__name__}.for_xarray",
    }
)
