"""The vocabulary that every layer shares: dtypes, layouts, storages, operations and formulas."""
