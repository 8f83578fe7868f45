"""It only registers with `os.register_at_fork`."""
