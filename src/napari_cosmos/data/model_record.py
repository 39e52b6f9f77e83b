"""The saved form of a trained model and its hierarchy. The keys are part of the file format."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.components import LinearMap
from ..core.cosmos.fitted import EncoderInput, Examples, FittedPreprocessor, NormLimit, TrainedModel
from ..core.cosmos.hierarchy import Hierarchy

type Record = Mapping[str, Any]

# Format 1 has no smoothing; its encoders are those of this scale.
FORMAT_1_SMOOTHING = 3


def serialize_trained(trained: TrainedModel) -> dict[str, Any]:
    """Return nested dictionaries of arrays, which any HDF5 file can hold."""
    return {
        "recipes": _index_items([_serialize_fitted(*item) for item in trained.recipes.items()]),
        "anchors": _index_items(trained.anchors),
        "inputs": _index_items([_serialize_input(each) for each in trained.inputs]),
        "parameters": trained.parameters,
        "smoothing": trained.smoothing,
    }


def deserialize_trained(record: Record) -> TrainedModel:
    """Invert `serialize_trained`."""
    inputs = [_deserialize_input(each) for each in _list_items(record["inputs"])]
    return TrainedModel(
        {str(each["name"]): _deserialize_fitted(each) for each in _list_items(record["recipes"])},
        _list_items(record["anchors"]),
        inputs if "smoothing" in record else _migrate_inputs(inputs),
        dict(record["parameters"]),
        int(record.get("smoothing", FORMAT_1_SMOOTHING)),
    )


def _migrate_inputs(inputs: Sequence[EncoderInput]) -> list[EncoderInput]:
    """Pad format 1's `own` maps, whose outputs were concatenated, so that they can be summed."""
    widths = [len(each.own.offset) for each in inputs]
    blocks = np.split(np.eye(sum(widths), dtype=np.float32), np.cumsum(widths)[:-1])
    return [
        each._replace(own=LinearMap(each.own.axes @ block, each.own.offset @ block))
        for each, block in zip(inputs, blocks, strict=True)
    ]


def serialize_hierarchy(hierarchy: Hierarchy) -> dict[str, Any]:
    return {
        "leaves": hierarchy.leaves,
        "parents": hierarchy.parents,
        "nearest": hierarchy.nearest,
        "partitions": hierarchy.partitions,
        "explained": hierarchy.explained,
        "has_pattern": hierarchy.has_pattern,
    }


def deserialize_hierarchy(record: Record) -> Hierarchy:
    arrays = (record[key] for key in ("leaves", "parents", "nearest", "partitions", "explained"))
    leaves, parents, nearest, partitions, explained = map(np.asarray, arrays)
    return Hierarchy(leaves, parents, nearest, partitions, explained, bool(record["has_pattern"]))


def serialize_examples(examples: Examples) -> dict[str, np.ndarray]:
    """Return the group "examples" of a model's file."""
    return {"points": examples.points, "domain": examples.domain, "pseudotime": examples.pseudotime}


def deserialize_examples(record: Record) -> Examples:
    """Invert `serialize_examples`."""
    return Examples(record["points"], record["domain"], record["pseudotime"])


def _serialize_fitted(name: str, preprocessor: FittedPreprocessor) -> dict[str, Any]:
    record = {
        "name": name,
        "kind": preprocessor.kind,
        "features": preprocessor.features,
        "summary": preprocessor.summary,
        "scale": preprocessor.scale,
        "kept": preprocessor.kept,
        "reduction": preprocessor.reduction and _serialize_linear(preprocessor.reduction),
        "ceiling": preprocessor.ceiling,
        "depth_effect": preprocessor.depth_effect and _serialize_linear(preprocessor.depth_effect),
        "fingerprint": preprocessor.fingerprint,
    }
    return {key: value for key, value in record.items() if value is not None}


def _deserialize_fitted(record: Record) -> FittedPreprocessor:
    return FittedPreprocessor(
        record["kind"],
        np.asarray(record["features"], str),
        record["summary"],
        record.get("scale"),
        record.get("kept"),
        _deserialize_linear(record["reduction"]) if "reduction" in record else None,
        record.get("ceiling"),
        _deserialize_linear(record["depth_effect"]) if "depth_effect" in record else None,
        record.get("fingerprint"),
    )


def _serialize_input(fitted: EncoderInput) -> dict[str, Any]:
    record = {
        "modality": fitted.modality,
        "components": _serialize_linear(fitted.components),
        "own": _serialize_linear(fitted.own),
        "is_direct": fitted.is_direct,
        "prior": fitted.prior,
    }
    if fitted.limit is not None:
        record |= {"center": fitted.limit.center, "radius": fitted.limit.radius}
    return record


def _deserialize_input(record: Record) -> EncoderInput:
    components, own = (_deserialize_linear(record[key]) for key in ("components", "own"))
    limit = NormLimit(record["center"], float(record["radius"])) if "center" in record else None
    is_direct, prior = bool(record["is_direct"]), float(record.get("prior", 1))
    return EncoderInput(int(record["modality"]), components, own, is_direct, limit, prior)


def _serialize_linear(linear: LinearMap) -> dict[str, np.ndarray]:
    return {"axes": linear.axes, "offset": linear.offset}


def _deserialize_linear(record: Record) -> LinearMap:
    return LinearMap(record["axes"], record["offset"])


def _index_items(items: Sequence[Any]) -> dict[str, Any]:
    return {str(index): item for index, item in enumerate(items)}


def _list_items(record: Record) -> list[Any]:
    return [record[str(index)] for index in range(len(record))]
