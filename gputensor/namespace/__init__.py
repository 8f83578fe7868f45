"""What `import gputensor as np` needs beyond the two protocols: the parts of NumPy that reach neither."""
