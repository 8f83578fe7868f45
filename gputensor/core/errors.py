"""The exceptions and warnings that are gputensor's own. Everything else raises what NumPy raises."""


class BufferSizeError(ValueError):
    """Data or a view does not fit the memory that it is meant for."""


class FreedBufferError(RuntimeError):
    """An array was used after `free()` released its memory."""


class DeviceError(ValueError):
    """A device is unknown or unusable, or operands live on two different devices."""


class DriverError(RuntimeError):
    """An OpenCL driver failed to build a kernel, run one, or copy memory. `__cause__` is pyopencl's error."""


class FallbackError(RuntimeError):
    """A call has no kernel, and `config.fallback` is "raise"."""


class FallbackWarning(RuntimeWarning):
    """A large call has no kernel, and ran in NumPy on the host."""
