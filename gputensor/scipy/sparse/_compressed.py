"""What is particular to CSR and CSC. A CSC matrix is handled as the CSR matrix of its transpose."""

from typing import Any

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.core.errors import NoKernel
from gputensor.scipy.sparse._bridge import LeftToScipy
from gputensor.scipy.sparse._building import Building
from gputensor.scipy.sparse._entries import canonical, is_in_order, keys_of, note_canonical, without_zeros
from gputensor.scipy.sparse._indices import (
    Rows,
    check_rows,
    copied,
    expanded,
    is_regrouped,
    notes_of,
    picked,
    transposed,
)
from gputensor.scipy.sparse._matrix import or_in_scipy
from gputensor.tensor.buffer import TensorBuffer


class Compressed(Building):
    @classmethod
    def _of(cls, rows: Rows, is_canonical: bool = False) -> Any:
        """The matrix with these rows, or for CSC these columns."""
        shape = cls._swap((rows.height, rows.width))  # type: ignore[attr-defined]
        if is_canonical:
            note_canonical(rows)
        return cls._holding(shape, data=rows.values, indices=rows.indices, indptr=rows.pointers)

    def _arrays(self) -> list[Any]:
        return [self.data, self.indices, self.indptr]

    def _index_sizes(self) -> tuple[int, int]:
        return self.data.size, self._swap(self._shape)[0] + 1

    def _with_values(self, values: Any, copy: bool) -> Any:
        """A matrix with the same indices, or with copies of them."""
        indices, pointers = (copied(each) if copy else each for each in (self.indices, self.indptr))
        return self._holding(self._shape, data=values, indices=indices, indptr=pointers)

    def _check(self, moves: bool = True) -> None:
        count = check_rows(self.indptr, self.indices, self._swap(self._shape)[1], moves=moves)
        if count < self.indices.size:  # as when a matrix that shares its arrays has dropped some entries
            self._keep(count)

    def _keep(self, count: int) -> None:
        vars(self).update(indices=self.indices[:count], data=self.data[:count])

    def _compressed(self) -> Rows:
        """Its rows, or for CSC its columns."""
        self._check()
        return Rows(self.indptr, self.indices, self.data, self._swap(self._shape)[1])

    def _has_rows(self) -> bool:
        return self.format == "csr" or is_regrouped(self.indices, self.indptr, self._shape)

    def _in_rows(self) -> Rows:
        return self._compressed() if self.format == "csr" else transposed(self._compressed())

    def _coordinates(self) -> Any:
        self._check()
        return self._swap((expanded(self.indptr, self.indices.size), self.indices))

    def _transposed(self) -> Any:
        kind = self._sibling("csc" if self.format == "csr" else "csr")
        return kind._holding(self._shape[::-1], data=self.data, indices=self.indices, indptr=self.indptr)

    def _distinct_entries(self) -> Any:
        rows = canonical(self._compressed())
        return *self._swap((expanded(rows.pointers, rows.values.size), rows.indices)), rows.values

    def _canonical_in(self, format: str) -> Rows:
        rows = canonical(self._compressed())
        return rows if format == self.format else transposed(rows, keeps=False)

    def _getnnz(self, axis: Any = None) -> Any:
        if axis is not None:
            return self._in_scipy("_getnnz", (axis,))
        count = notes_of(self.indptr).get("count") if type(self.indptr) is TensorBuffer else None
        return int(self.indptr[-1]) if count is None else count

    def _in_other_format(self) -> Any:
        self._prepare()
        kind = self._sibling("csc" if self.format == "csr" else "csr")
        matrix = kind._of(transposed(self._compressed(), keeps=False))
        matrix.has_sorted_indices = True
        return matrix

    @or_in_scipy
    def tocsr(self, copy: bool = False) -> Any:
        return self._in_other_format() if self.format == "csc" else self.copy() if copy else self

    @or_in_scipy
    def tocsc(self, copy: bool = False) -> Any:
        return self._in_other_format() if self.format == "csr" else self.copy() if copy else self

    @or_in_scipy
    def tocoo(self, copy: bool | None = None) -> Any:
        self._prepare()
        copy = self.format == "csc" if copy is None else copy  # as SciPy's defaults differ
        major = copied(expanded(self.indptr, self.indices.size))
        minor, values = (copied(self.indices), self.data.copy()) if copy else (self.indices, self.data)
        is_canonical = self.format == "csr" and self.has_canonical_format
        return self._sibling("coo")._of(*self._swap((major, minor)), values, self._shape, is_canonical)

    def _is_in_order(self, flag: str, strictly: bool) -> bool:
        """As in SciPy, the answer is kept in an attribute, which the user may set."""
        if f"_{flag}" not in vars(self):
            try:
                self._prepare()
            except NoKernel as refusal:
                return bool(self._in_scipy(flag, is_fallback=type(refusal) is not LeftToScipy))
            setattr(self, flag, is_in_order(self._compressed(), strictly))
        return bool(vars(self)[f"_{flag}"])

    @property
    def has_sorted_indices(self) -> bool:
        return self._is_in_order("has_sorted_indices", strictly=False)

    @has_sorted_indices.setter
    def has_sorted_indices(self, value: bool) -> None:
        self._has_sorted_indices = bool(value)

    @property
    def has_canonical_format(self) -> bool:
        return vars(self).get("_has_sorted_indices", True) and self._is_in_order(
            "has_canonical_format", strictly=True
        )

    @has_canonical_format.setter
    def has_canonical_format(self, value: bool) -> None:
        self._has_canonical_format = bool(value)
        if value:
            self._has_sorted_indices = True

    def _store(self, rows: Rows) -> None:
        """Put as many entries or fewer in its own arrays, so that a matrix that shares those agrees."""
        count = rows.values.size
        if is_tracked(self.data):  # which may be an input, whose gradient is for its present order
            self.indptr, self.indices, self.data = rows.pointers.copy(), rows.indices, rows.values
            return
        self.indptr[...], self.indices[:count], self.data[:count] = rows.pointers, rows.indices, rows.values
        self._keep(count)

    @or_in_scipy
    def sort_indices(self) -> None:
        if not self.has_sorted_indices:
            self._prepare()
            order = np.argsort(keys_of(rows := self._compressed()), kind="stable")
            self._store(rows._replace(indices=picked(rows.indices, order), values=picked(rows.values, order)))
            self.has_sorted_indices = True

    @or_in_scipy
    def sum_duplicates(self) -> None:
        if not self.has_canonical_format:
            self._prepare()
            self._store(canonical(self._compressed()))
            self.has_canonical_format = True

    @or_in_scipy
    def eliminate_zeros(self) -> None:
        self._prepare()
        if (kept := without_zeros(rows := self._compressed())) is not rows:
            self._store(kept)
