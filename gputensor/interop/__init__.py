"""Working with others: DLPack, pyopencl, users' kernels, and libraries that must be told of our arrays."""

from gputensor.interop.importlib_bootstrap import follow

follow(
    {
        "dask.array": f"{__name__}.libraries.for_dask_array",
        "dask.sizeof": f"{__name__}.libraries.for_dask_sizeof",
        "distributed.shuffle": f"{__name__}.libraries.for_distributed",
        "einops._backends": f"{__name__}.libraries.for_einops",
        "gputensor.dispatch.protocols": f"{__name__}.libraries.for_numpy",
        "matplotlib": f"{__name__}.libraries.for_matplotlib",
        "matplotlib.figure": f"{__name__}.libraries.for_matplotlib_figure",
        "networkx": f"{__name__}.libraries.for_networkx",
        "pandas": f"{__name__}.libraries.for_pandas",
        "torch": f"{__name__}.libraries.for_torch",
        "xarray": f"{__name__}.libraries.for_xarray",
    }
)
