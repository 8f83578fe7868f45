"""The tape: what is recorded so that gradients can be worked out. `autograd/` walks it."""
