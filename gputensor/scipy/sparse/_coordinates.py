"""What is particular to COO."""

from typing import Any

from gputensor.autograd.algebra import untracked
from gputensor.scipy.sparse._building import Building
from gputensor.scipy.sparse._entries import summed, summed_rows
from gputensor.scipy.sparse._indices import (
    Rows,
    check_coordinates,
    copied,
    is_regrouped,
    regrouped,
)
from gputensor.scipy.sparse._matrix import or_in_scipy


class Coordinates(Building):
    coords: tuple[Any, Any]
    has_canonical_format: bool

    @classmethod
    def _of(
        cls, rows: Any, columns: Any, values: Any, shape: tuple[int, int], is_canonical: bool = False
    ) -> Any:
        return cls._holding(shape, data=values, coords=(rows, columns), has_canonical_format=is_canonical)

    def _arrays(self) -> list[Any]:
        return [self.data, *self.coords]

    def _index_sizes(self) -> tuple[int, int]:
        return self.data.size, self.data.size

    def _with_values(self, values: Any, copy: bool) -> Any:
        rows, columns = map(copied, self.coords) if copy else self.coords
        return self._of(rows, columns, values, self._shape)

    def _check(self, moves: bool = True) -> None:
        check_coordinates(self.coords, self._shape, moves=moves)

    def _has_rows(self) -> bool:
        return is_regrouped(*self.coords, self._shape)

    def _in_rows(self) -> Rows:
        rows, columns = self._coordinates()
        return regrouped(rows, columns, self.data, self._shape, is_compressed=False)

    def _coordinates(self) -> Any:
        self._check()
        return self.coords

    def _transposed(self) -> Any:
        return self._of(self.coords[1], self.coords[0], self.data, self._shape[::-1])

    def _distinct_entries(self) -> Any:
        rows, columns = self._coordinates()
        return summed(rows, columns, self.data, self._shape)

    def _canonical_in(self, format: str) -> Rows:
        matrix = self if format == "csr" else self._transposed()
        rows, columns = matrix._coordinates()
        return summed_rows(rows, columns, self.data, matrix.shape)

    def tocoo(self, copy: bool = False) -> Any:
        return self.copy() if copy else self

    @or_in_scipy
    def tocsr(self, copy: bool = False) -> Any:
        self._prepare()
        return self._sibling("csr")._of(self._canonical_in("csr"), is_canonical=True)

    @or_in_scipy
    def tocsc(self, copy: bool = False) -> Any:
        self._prepare()
        return self._sibling("csc")._of(self._canonical_in("csc"), is_canonical=True)

    @or_in_scipy
    def sum_duplicates(self) -> None:
        if not self.has_canonical_format:
            self._prepare()
            rows, columns, self.data = summed(*self.coords, self.data, self._shape)
            self.coords, self.has_canonical_format = (rows, columns), True

    @or_in_scipy
    def eliminate_zeros(self) -> None:
        self._prepare(gains_on_cpu=True)
        kept = untracked(self.data) != 0
        self.data, self.coords = self.data[kept], tuple(each[kept] for each in self.coords)
