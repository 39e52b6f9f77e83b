"""Let a function that takes a MuData take an AnnData, and write its results into that."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import wraps
from typing import Any, Concatenate

from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from .mudata_options import override_mudata_settings
from .unflattening import (
    FEATURE_SLOTS,
    MODALITY,
    ORIGINAL_NAME,
    get_named_entries,
    is_flattened,
    unflatten_tissue,
)

# It must not name an assay, as "rna" would decide how the values are prepared.
ANNDATA_MODALITY = "X"
# An attribute of the AnnData: the tissue's in-memory state, such as its undo history.
STATE = "_napari_cosmos_state"


def accept_anndata[**P, T](
    function: Callable[Concatenate[MuData, P], T],
) -> Callable[Concatenate[MuData | AnnData, P], T]:
    """Adapt the first parameter of `function`, which must be named `tissue`."""

    @wraps(function)
    def call_with_mudata(tissue: MuData | AnnData, *args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(tissue, MuData):
            return function(tissue, *args, **kwargs)
        if not isinstance(tissue, AnnData):
            raise CosmosError(
                f"tissue must be a MuData or an AnnData, not {type(tissue).__name__}; "
                "open files with nc.read."
            )
        wrapper = wrap_anndata(tissue)
        base_attributes = set(vars(wrapper))
        vars(wrapper).update(vars(tissue).get(STATE, {}))
        obs, obsm, uns = wrapper.obs.copy(deep=False), dict(wrapper.obsm), dict(wrapper.uns)
        result = function(wrapper, *args, **kwargs)
        if not wrapper.obs.equals(obs):
            tissue.obs = wrapper.obs
        _copy_changes(obsm, wrapper.obsm, tissue, "obsm")
        _copy_changes(uns, wrapper.uns, tissue, "uns")
        vars(tissue)[STATE] = {k: v for k, v in vars(wrapper).items() if k not in base_attributes}
        return result

    return call_with_mudata


def wrap_anndata(data: AnnData) -> MuData:
    """Return a tissue with the annotations of `data`. Changing it does not change `data`."""
    if data.obs_names.has_duplicates:
        repeated = data.obs_names[data.obs_names.duplicated()][0]
        raise CosmosError(f"obs_names repeats {repeated!r}; call obs_names_make_unique() first.")
    data = data.to_memory() if data.isbacked else data
    name = ANNDATA_MODALITY
    while name in data.obsm:  # MuData stores a modality's mask under its name
        name += "_"
    with override_mudata_settings():
        if is_flattened(data) or {MODALITY, ORIGINAL_NAME} <= set(data.var.columns):
            tissue = unflatten_tissue(data, name)
        else:
            tissue = MuData({name: _share_features(data)})
            tissue.obsp.update(data.obsp)
            tissue.uns = dict(data.uns)
    tissue.obs = data.obs.copy(deep=False)
    tissue.obsm.update({key: values for key, values in data.obsm.items() if key not in tissue.mod})
    return tissue


def _share_features(data: AnnData) -> AnnData:
    """Return a modality with the matrices of `data`, and none of its cell annotations."""
    raw = data.raw and {"X": data.raw.X, "var": data.raw.var, "varm": dict(data.raw.varm)}
    slots = {slot: get_named_entries(getattr(data, slot)) for slot in FEATURE_SLOTS}
    uns = {key: data.uns[key] for key in ("log1p", "cosmos_kind") if key in data.uns}
    return AnnData(data.X, data.obs[[]], data.var.copy(deep=False), uns, raw=raw, **slots)


def _copy_changes(
    before: Mapping[str, Any], after: Mapping[str, Any], data: AnnData, slot: str
) -> None:
    for key in [*after, *before.keys() - after.keys()]:
        if after.get(key) is not before.get(key):
            # Fetched each time, as the first change turns a view into a copy.
            entries: MutableMapping[str, Any] = getattr(data, slot)
            if key in after:
                entries[key] = after[key]
            else:
                del entries[key]
