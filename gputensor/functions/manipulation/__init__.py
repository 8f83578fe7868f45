"""Changing an array's shape, joining, splitting, padding and repeating."""
