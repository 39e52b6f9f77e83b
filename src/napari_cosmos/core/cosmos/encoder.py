"""The two-layer graph convolutional encoder of one modality."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..progress import report_progress
from .device import split_rows
from .sparse import Matrix, SparseMatrix

INITIAL_SLOPE = 0.25


class GraphLayer(nn.Module):
    """The parameters of a graph convolution and its per-channel PReLU."""

    def __init__(self, input_count: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        weight = nn.init.xavier_uniform_(torch.empty(input_count, width), generator=generator)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(width))
        self.slope = nn.Parameter(torch.full((width,), INITIAL_SLOPE))

    def forward(self, mapped: Tensor, graph: SparseMatrix) -> Tensor:
        """Aggregate and activate `mapped`, cells x views x width, the product with `weight`."""
        aggregated = (graph @ mapped.flatten(1)).unflatten(1, mapped.shape[1:])
        return _BiasedPReLU.apply(aggregated, self.bias, self.slope)


class Encoder(nn.Module):
    def __init__(self, feature_count: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.first = GraphLayer(feature_count, width, generator)
        self.second = GraphLayer(width, width, generator)

    def forward(self, features: Matrix, graph: SparseMatrix, permutation: Tensor) -> Tensor:
        """Return unit vectors, cells x views x width, of the real rows and of `permutation`.

        Shuffling commutes with the first linear map, so the wide product is done once, and both
        views then share each pass over the graph.
        """
        mapped = features @ self.first.weight
        views = torch.stack([mapped, mapped.index_select(0, permutation)], dim=1)
        return self._apply_second_layer(self._apply_first_layer(views, graph), graph)

    def embed(self, get_features: Callable[[slice], Matrix], graph: SparseMatrix) -> Tensor:
        """Return the real view of every cell, computed a layer and a chunk of rows at a time."""
        cell_count, width = graph.shape[0], len(self.first.bias)
        chunks = list(split_rows(cell_count, 2 * width, graph.device))
        source, target = (graph.data.new_empty(cell_count, 1, width) for _ in range(2))
        layers: list[Callable[[slice], Tensor]] = [
            lambda rows: (get_features(rows) @ self.first.weight)[:, None],
            lambda rows: self._apply_first_layer(source, graph[rows]),
            lambda rows: self._apply_second_layer(source, graph[rows]),
        ]
        for index, layer in enumerate(layers):
            for rows in chunks:
                report_progress("Embedding", (index + rows.start / cell_count) / len(layers))
                with torch.no_grad():
                    target[rows] = layer(rows)
            source, target = target, source
        return source[:, 0]

    def _apply_first_layer(self, mapped: Tensor, graph: SparseMatrix) -> Tensor:
        return self.first(mapped, graph) @ self.second.weight

    def _apply_second_layer(self, mapped: Tensor, graph: SparseMatrix) -> Tensor:
        return _L2Normalize.apply(self.second(mapped, graph))


# torch's own gradients of these two steps take more than half of an epoch on the CPU.


class _BiasedPReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, bias: Tensor, slope: Tensor) -> Tensor:
        shifted = values + bias
        ctx.save_for_backward(shifted, slope)
        return torch.prelu(shifted.flatten(0, 1), slope).view_as(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shifted, slope = ctx.saved_tensors
        positive_grad = torch.ops.aten.threshold_backward(grad, shifted, 0)
        negative_grad = grad - positive_grad
        grad_values = positive_grad.addcmul_(negative_grad, slope)
        return grad_values, grad_values.sum((0, 1)), negative_grad.mul_(shifted).sum((0, 1))


class _L2Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(values, dim=-1, keepdim=True)
        # Cells without counts start as zero vectors, whose direction is undefined.
        inverse = torch.where(norm > 0, norm.reciprocal(), 0)
        unit = values * inverse
        ctx.save_for_backward(unit, inverse)
        return unit

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, inverse = ctx.saved_tensors
        buffer = grad * unit
        radial_grad = buffer.sum(-1, keepdim=True)
        return torch.addcmul(grad, unit, radial_grad, value=-1, out=buffer).mul_(inverse)
