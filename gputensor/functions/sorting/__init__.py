"""Sorting, searching, selection and sets."""
