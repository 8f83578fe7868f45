"""What `import gputensor as gt` needs beyond the two protocols: the parts of NumPy that reach neither."""
