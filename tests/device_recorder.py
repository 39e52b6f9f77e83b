"""A fake GPU: tensors report the meta device, and are computed on the CPU."""

from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
COPIES = (torch.ops.aten._to_copy, torch.ops.aten.copy_)
# Their result or its shape must be read on the host.
BLOCKING = {"_local_scalar_dense", "nonzero", "_unique2", "unique_consecutive", "bincount"}


class RemoteTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = (values.shape, values.stride(), values.storage_offset())
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.host_values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, *_, **__):
        raise AssertionError(f"{operation} ran outside DeviceRecorder")

    def tolist(self):
        return self.cpu().tolist()


@dataclass(eq=False)
class DeviceRecorder(TorchDispatchMode):
    """Record transfers, and raise on mixed devices as CUDA does, and on float64 as MPS does."""

    uploaded_bytes: list[int] = field(default_factory=list)
    downloaded_bytes: list[int] = field(default_factory=list)
    synchronization_count: int = 0

    def __post_init__(self):
        super().__init__()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        remote = [leaf for leaf in tensors if isinstance(leaf, RemoteTensor)]
        is_remote = kwargs["device"] == DEVICE if kwargs.get("device") else bool(remote)
        if not (remote or is_remote):
            return operation(*args, **kwargs)
        local = [leaf for leaf in tensors if leaf.ndim and not isinstance(leaf, RemoteTensor)]
        assert not local or operation.overloadpacket in COPIES, f"{operation} mixes devices"

        host_args, host_kwargs = tree_map_only(
            RemoteTensor, lambda tensor: tensor.host_values, (args, kwargs)
        )
        if "device" in kwargs:
            host_kwargs["device"] = torch.device("cpu")
        result = operation(*host_args, **host_kwargs)
        self.uploaded_bytes += [leaf.nbytes for leaf in local]
        self.synchronization_count += not is_remote or operation._opname in BLOCKING
        if not is_remote:
            self.downloaded_bytes.append(result.nbytes)
        if not is_remote or result is None:
            return result
        dtypes = {getattr(leaf, "dtype", None) for leaf in tree_leaves(result)}
        assert torch.float64 not in dtypes, f"{operation} returns float64"
        result = tree_map_only(torch.Tensor, RemoteTensor, result)
        return return_and_correct_aliasing(operation, args, kwargs, result)
