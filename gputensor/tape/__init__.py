"""The tape: what is recorded so that gradients can be worked out. `functions/gradients/` walks it."""
