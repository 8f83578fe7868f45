"""The engine: the path from an operator to an enqueued kernel. Its `.pyx` files are compiled.

`docs/architecture.md` follows one operation through it, and has a glossary.
"""
