"""A CSR matrix on any device, whose results are the same in every run.

torch's own sparse tensors multiply four times slower on the CPU, and cannot select rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ..arrays import download
from .device import upload


@dataclass(eq=False)
class SparseMatrix:
    """The fields, `T`, `sum` and `log1p` mean what they do in scipy."""

    data: Tensor
    indices: Tensor
    indptr: Tensor
    shape: tuple[int, int]
    is_symmetric: bool = False

    @classmethod
    def from_scipy(cls, matrix: sp.sparray | sp.spmatrix, device: torch.device) -> Self:
        matrix = sp.csr_array(matrix)
        arrays = (matrix.data.astype(np.float32, copy=False), matrix.indices, matrix.indptr)
        data, indices, indptr = (upload(array, device) for array in arrays)
        return cls(data, indices, indptr, matrix.shape)

    @classmethod
    def from_dense(cls, values: Tensor) -> Self:
        keys = values.flatten().nonzero()[:, 0]
        return cls.from_keys(keys, (len(values), values.shape[1]), values.flatten()[keys])

    @classmethod
    def from_keys(cls, keys: Tensor, shape: tuple[int, int], data: Tensor | None = None) -> Self:
        """Build from the sorted, distinct results of `compute_keys`; `data` defaults to ones."""
        row_starts = torch.arange(shape[0] + 1, device=keys.device, dtype=keys.dtype) * shape[1]
        is_small = max(len(keys), shape[1]) < 2**31
        indptr = torch.searchsorted(keys, row_starts, out_int32=is_small)
        data = torch.ones(len(keys), device=keys.device) if data is None else data
        return cls(data, (keys % shape[1]).to(indptr.dtype), indptr, shape)

    @classmethod
    def from_entries(
        cls, rows: Tensor, columns: Tensor, data: Tensor, shape: tuple[int, int]
    ) -> Self:
        """Build from entries in any order. Duplicates are summed."""
        keys, order = compute_keys(rows, columns, shape).sort(stable=True)
        data = data.index_select(0, order)
        if (keys[1:] == keys[:-1]).any():
            keys, counts = keys.unique_consecutive(return_counts=True)
            data = _sum_segments(data, _compute_offsets(counts))
        return cls.from_keys(keys, shape, data)

    @property
    def device(self) -> torch.device:
        return self.data.device

    @cached_property
    def row_indices(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.data))

    @property
    def T(self) -> "SparseMatrix":
        return self if self.is_symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "SparseMatrix":
        columns, order = self.indices.sort(stable=True)
        bounds = torch.arange(self.shape[1] + 1, device=self.device, dtype=columns.dtype)
        indptr = torch.searchsorted(columns, bounds).to(self.indptr.dtype)
        data, rows = (values.index_select(0, order) for values in (self.data, self.row_indices))
        return SparseMatrix(data, rows, indptr, (self.shape[1], self.shape[0]))

    def replace_data(self, data: Tensor) -> Self:
        return replace(self, data=data, is_symmetric=False)

    def log1p(self) -> Self:
        return self.replace_data(self.data.log1p())

    def sum(self, axis: int) -> Tensor:
        if axis == 1:
            return _sum_segments(self.data, self.indptr)
        # In fixed point: a GPU adds in any order, which would change the sums of floats.
        bound = float(self.data.abs().max()) * self.shape[0] if len(self.data) else 0
        scale = 2.0 ** min(62 - math.frexp(bound)[1], 100)
        totals = torch.zeros(self.shape[1], dtype=torch.long, device=self.device)
        return totals.index_add_(0, self.indices, (self.data * scale).long()).float() / scale

    def __getitem__(self, rows: Tensor | slice) -> "SparseMatrix":
        if isinstance(rows, slice):
            indptr = self.indptr[rows.start : rows.stop + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            shape = (len(indptr) - 1, self.shape[1])
            return SparseMatrix(
                self.data[entries], self.indices[entries], indptr - entries.start, shape
            )
        starts = self.indptr[rows]
        indptr = _compute_offsets(counts := self.indptr[rows + 1] - starts)
        count = int(indptr[-1])
        positions = (starts - indptr[:-1]).repeat_interleave(counts, output_size=count)
        positions += torch.arange(count, device=self.device, dtype=positions.dtype)
        data, indices = (values.index_select(0, positions) for values in (self.data, self.indices))
        return SparseMatrix(data, indices, indptr, (len(rows), self.shape[1]))

    def take_columns(self, columns: Tensor) -> "SparseMatrix":
        """Select distinct `columns`, of which -1 is all zeros. Entries keep their order."""
        lookup = self.indices.new_full((self.shape[1] + 1,), -1)
        lookup[columns] = torch.arange(len(columns), device=self.device, dtype=lookup.dtype)
        indices = lookup.index_select(0, self.indices)
        shape = (self.shape[0], len(columns))
        if (is_kept := (indices >= 0) & (self.data != 0)).all():
            return SparseMatrix(self.data, indices, self.indptr, shape)
        kept = is_kept.nonzero()[:, 0]
        indptr = torch.searchsorted(kept, self.indptr.long()).to(self.indptr.dtype)
        data, indices = (values.index_select(0, kept) for values in (self.data, indices))
        return SparseMatrix(data, indices, indptr, shape)

    def canonicalize(self) -> "SparseMatrix":
        """Sort each row by column and sum duplicates, so that storage order affects no sum."""
        keys = compute_keys(self.row_indices, self.indices, self.shape)
        if (keys[1:] > keys[:-1]).all():
            return self
        return self.from_entries(self.row_indices, self.indices, self.data, self.shape)

    def to_dense(self) -> Tensor:
        keys = compute_keys(self.row_indices, self.indices, self.shape).long()
        return (
            self.data.new_zeros(math.prod(self.shape)).scatter_(0, keys, self.data).view(self.shape)
        )

    def to_scipy(self) -> sp.csr_array:
        arrays = tuple(map(download, (self.data, self.indices, self.indptr)))
        return sp.csr_array(arrays, shape=self.shape)

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.requires_grad and torch.is_grad_enabled():
            return _Product.apply(dense, self)
        return embedding_bag(
            self.indices,
            dense.detach().contiguous(),
            self.indptr[:-1],
            mode="sum",
            per_sample_weights=self.data,
        )


type Matrix = Tensor | SparseMatrix


def stack_rows(blocks: Sequence[Matrix]) -> Any:
    """Concatenate blocks that are all dense or all sparse."""
    if len(blocks) == 1:
        return blocks[0]
    sparse = [block for block in blocks if isinstance(block, SparseMatrix)]
    if not sparse:
        return torch.cat([block for block in blocks if isinstance(block, Tensor)])
    counts = torch.cat([block.indptr.diff() for block in sparse])
    data, indices = (torch.cat([getattr(b, name) for b in sparse]) for name in ("data", "indices"))
    dtype = indices.dtype if len(data) < 2**31 else torch.int64
    indptr = _compute_offsets(counts.to(dtype))
    return SparseMatrix(data, indices.to(dtype), indptr, (len(counts), sparse[0].shape[1]))


def compute_keys(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return row-major positions, as int32 where they fit, since those sort twice as fast."""
    dtype = torch.int32 if math.prod(shape) < 2**31 else torch.int64
    return torch.add(columns.to(dtype), rows.to(dtype), alpha=shape[1])


def _compute_offsets(counts: Tensor) -> Tensor:
    return pad(counts.cumsum(0, dtype=counts.dtype), (1, 0))


def _sum_segments(values: Tensor, offsets: Tensor) -> Tensor:
    indices = torch.zeros(len(values), device=values.device, dtype=offsets.dtype)
    ones = values.new_ones(1, 1)
    return embedding_bag(indices, ones, offsets[:-1], mode="sum", per_sample_weights=values)[:, 0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        return matrix @ dense

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.T @ grad, None
