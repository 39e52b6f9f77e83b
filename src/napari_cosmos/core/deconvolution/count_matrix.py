"""Rows and columns of a tissue's counts, which are read in chunks and never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..cosmos.device import upload
from ..progress import report_progress

ROW_CHUNK_SIZE = 2048


@dataclass(frozen=True)
class CountMatrix:
    """The submatrix `values[rows][:, columns]`."""

    values: np.ndarray | sp.csr_array
    rows: np.ndarray
    columns: np.ndarray

    def select_rows(self, indices: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[indices])

    def select_columns(self, indices: np.ndarray) -> Self:
        return replace(self, columns=self.columns[indices])

    def upload_dense(self, device: torch.device) -> Tensor:
        if isinstance(self.values, np.ndarray):
            return upload(self.values[np.ix_(self.rows, self.columns)].astype(np.float32), device)
        return upload(self.values[self.rows][:, self.columns].astype(np.float32).toarray(), device)

    def sum_each_column(self) -> np.ndarray:
        sums = (np.ones(block.shape[0]) @ block for block in self._iter_blocks())
        return sum(sums, np.zeros(self.values.shape[1]))[self.columns]

    def sum_each_row(self) -> np.ndarray:
        is_selected = np.bincount(self.columns, minlength=self.values.shape[1]).astype(float)
        return np.concatenate([block @ is_selected for block in self._iter_blocks()])

    def _iter_blocks(self) -> Iterator[np.ndarray | sp.csr_array]:
        for start in range(0, len(self.rows), ROW_CHUNK_SIZE):
            report_progress("Summing counts", 0)
            yield self.values[self.rows[start : start + ROW_CHUNK_SIZE]]
