"""Operations on host arrays and device tensors alike. StabMap uses them without importing torch."""

import sys
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse as sp

type Array = Any
"""A numpy or scipy array, a torch tensor, or a `cosmos.sparse.SparseMatrix`."""


def get_namespace(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) or sp.issparse(array) else sys.modules["torch"]


def download(array: Array) -> np.ndarray:
    """Return a dense `array` on the host. This waits for the device."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def upload_like(values: np.ndarray, reference: Array) -> Array:
    """Return `values` as float32, in the array library and on the device of `reference`."""
    values = np.array(values, np.float32, order="C")
    if (namespace := get_namespace(reference)) is np:
        return values
    return namespace.from_numpy(values).to(reference.device, non_blocking=True)
