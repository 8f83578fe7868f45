"""What the layers below the runner need to know of it."""

#: Whether gputensor stands in for NumPy in code that nobody edited, as under `python -m gputensor`.
replaces_numpy = False
