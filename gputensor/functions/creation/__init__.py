"""Making arrays: from other data, from files, of one value, and of evenly spaced ones."""
