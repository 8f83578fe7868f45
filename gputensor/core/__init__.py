"""The vocabulary that every layer shares: dtypes, operations, devices, errors and settings."""
