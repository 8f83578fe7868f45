"""Factorisations of matrices of any size on a GPU: the kernels of `kernels_cl/blocked/`, between products.

A factorisation works along a copy of its matrix, a *panel* of columns at a time. A kernel factorises the
panel, and products apply it to the columns that remain. Every launch takes all the matrices of a stack, and
nothing is read back, so a whole call can become one plan. Each function here needs the lock.
"""
