"""Lazy values and eager writes: recording operations, fusing them, and keeping them right."""
