"""Gradients: the backward pass over the tape, and the rules of elementwise operations and reductions."""
