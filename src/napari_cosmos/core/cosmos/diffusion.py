"""Diffusion pseudotime (Haghverdi et al. 2016) over an embedding."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..arrays import upload_like
from ..progress import progress_range
from ..sampling import sample_row_indices
from ..space import SpatialIndex
from .affinity import build_affinity_graph
from .device import upload
from .eigensolver import find_smallest_eigenpairs
from .neighbors import average_neighbors, find_sample_neighbors
from .params import CosmosParams
from .sparse import SparseMatrix

# Apart from the stationary component.
COMPONENT_COUNT = 9
MIN_AFFINITY = 1e-3
BRIDGE_AFFINITY = 0.1
MIN_SPECTRAL_GAP = 1e-6


def compute_pseudotime(
    embedding: Tensor, space: SpatialIndex, roots: np.ndarray | None, params: CosmosParams
) -> tuple[Tensor, int]:
    """Return each cell's time, from 0 at the root to 1 or NaN if unreachable, and the root's index.

    Of several `roots`, the one farthest from the other cells is used.
    """
    device, rows = embedding.device, sample_row_indices(len(embedding), params.sample_cells)
    sample_indices = upload(rows, device)
    with progress_range(0, 0.4):
        graph = build_affinity_graph(embedding[sample_indices], params.pseudotime_neighbors)
        graph = _add_bridges(graph, space[rows], params.n_neighbors)
    sample_components = _find_components(graph)
    with progress_range(0.4, 0.7):
        neighbors = find_sample_neighbors(embedding, sample_indices)
    components = upload(sample_components, device)[neighbors]
    is_candidate = torch.full((len(embedding),), roots is None, device=device)
    if roots is not None:
        is_candidate[upload(roots, device)] = True
    component = int(components[is_candidate, 0].bincount().argmax())
    reached = (components[:, 0] == component).nonzero()[:, 0]
    if not (is_connected := sample_components == component).all():
        graph = graph[is_connected][:, is_connected]
        neighbors = torch.where(components == component, neighbors, neighbors[:, :1])[reached]
        neighbors = upload(np.cumsum(is_connected) - 1, device)[neighbors]

    with progress_range(0.7, 1):
        sample_positions = _compute_diffusion_map(graph, device)
    positions = average_neighbors(neighbors, sample_positions)
    if roots is None:
        root = _find_inner_end(positions[:, 0], upload(_compute_radii(space), device)[reached])
    else:
        candidates = is_candidate[reached].nonzero()[:, 0]
        outward = positions[candidates].mean(0) - positions.mean(0)
        root = int(candidates[(positions[candidates] @ outward).argmax()])
    distances = torch.linalg.vector_norm(positions - positions[root], dim=1)
    times = embedding.new_full((len(embedding),), torch.nan)
    times[reached] = distances / distances.max()
    return times, int(reached[root])


def _find_components(graph: sp.csr_array) -> np.ndarray:
    # The graph is symmetric, and its strong components need no transpose.
    return connected_components(graph, connection="strong")[1]


def _add_bridges(graph: sp.csr_array, space: SpatialIndex, n_neighbors: int) -> sp.csr_array:
    """Link the groups that are disconnected in the embedding wherever they touch in the tissue."""
    if not (components := _find_components(graph > MIN_AFFINITY)).any():
        return graph
    sources, targets = space.list_edges(n_neighbors)
    crossing = components[sources] != components[targets]
    strengths = np.full(crossing.sum(), BRIDGE_AFFINITY, np.float32)
    bridges = sp.csr_array((strengths, (sources[crossing], targets[crossing])), graph.shape)
    return graph.maximum(bridges.maximum(bridges.T))


def _compute_diffusion_map(graph: sp.csr_array, device: torch.device) -> Tensor:
    """Return coordinates in which the Euclidean distance is the pseudotime distance.

    `scanpy.tl.dpt` nearly discards components with eigenvalues above 0.9994. On a large section
    those are the main gradients, so they keep their weight here.
    """
    affinities = SparseMatrix.from_scipy(graph, device)
    kernel = _divide_symmetrically(affinities, affinities.sum(axis=1))
    root_degrees = kernel.sum(axis=1).sqrt()
    adjacency = _divide_symmetrically(kernel, root_degrees)
    null_vector = root_degrees / root_degrees.norm()
    gaps, vectors = find_smallest_eigenpairs(adjacency, null_vector, COMPONENT_COUNT)
    return vectors * upload_like((1 - gaps) / gaps.clip(MIN_SPECTRAL_GAP), vectors)


def _divide_symmetrically(matrix: SparseMatrix, divisors: Tensor) -> SparseMatrix:
    products = divisors[matrix.row_indices] * divisors[matrix.indices]
    return matrix.replace_data(matrix.data / products)


def _compute_radii(space: SpatialIndex) -> np.ndarray:
    """Return each cell's distance from the centroid of its section."""
    sizes = np.bincount(space.sections).clip(1)
    x, y = (
        axis - (np.bincount(space.sections, axis) / sizes)[space.sections] for axis in space.xy.T
    )
    return np.sqrt(x * x + y * y)


def _find_inner_end(gradient: Tensor, radii: Tensor) -> int:
    """Return the extreme cell of the half of `gradient` that is nearer the tissue's centroid."""
    order, half = gradient.argsort(stable=True), len(gradient) // 2
    is_first_inner = radii[order[:half]].mean() <= radii[order[-half:]].mean()
    return int(order[0 if is_first_inner else -1])
