"""A device at work: its driver, queue, memory, programs and transfers."""
