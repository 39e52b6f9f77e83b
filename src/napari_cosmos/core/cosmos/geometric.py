"""torch-geometric, imported in a way that is safe beside an open viewer."""

import ctypes
import os
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path


def _isolate_triton() -> None:
    """Bind Triton to its own LLVM.

    On Linux torch-geometric loads the Triton that comes with CUDA builds of torch. Once Mesa has
    drawn a window, Triton would call Mesa's LLVM and crash the process.
    """
    if sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        return
    if (triton := find_spec("triton")) is not None and triton.origin is not None:
        for library in Path(triton.origin).parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(str(library), os.RTLD_NOW | os.RTLD_DEEPBIND)


_isolate_triton()
with warnings.catch_warnings(action="ignore"):  # it uses parts of torch that are deprecated
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

__all__ = ["gcn_norm"]
