"""The exceptions and warnings that are gputensor's own. Everything else raises what NumPy raises."""


class BufferSizeError(ValueError):
    """Data or a view does not fit the memory that it is meant for."""


class FreedBufferError(RuntimeError):
    """An array was used after `free()` released its memory."""


class CompileError(ValueError):
    """The code of a user's kernel does not compile. The message has their line, and the compiler's words."""


class DeviceError(ValueError):
    """A device is unknown or unusable, or operands live on two different devices."""


class DriverError(RuntimeError):
    """An OpenCL driver failed to build a kernel, run one, or copy memory. `__cause__` is pyopencl's error."""


class FallbackError(RuntimeError):
    """A call has no kernel, and `config.fallback` is "raise"."""


class FallbackWarning(RuntimeWarning):
    """A large call has no kernel, and ran in NumPy on the host."""


class GradientError(RuntimeError):
    """A gradient would be lost or wrong, or was asked of an array that is not tracked."""


class NoGradient(GradientError):
    """A tracked value has reached something that cannot pass its gradient on."""

    #: The call of the user's in which that happened, where it is known.
    call: str | None = None

    def __str__(self) -> str:
        what = self.args[0]
        where = (
            "" if self.call is None or self.call in what.replace(",", "").split() else f", in {self.call},"
        )
        return (
            f"a tracked value has reached {what}{where} and its gradient would be lost there. "
            "Use x.detach(), or `with gt.no_grad():`, if no gradient should flow."
        )


class ReplayError(RuntimeError):
    """A `CommandBuffer`'s block did something that cannot be replayed, or the buffer cannot be run."""


class NoKernel(Exception):
    """Raised by an implementation, before it writes anything, to have NumPy run this call as a fallback."""
