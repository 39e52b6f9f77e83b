"""Split a saved .h5ad into its modalities, keeping any changes made in scanpy."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from .records import SPATIAL, get_libraries, get_record

# Columns of `var` in a saved .h5ad: each feature's modality, and its name there.
MODALITY, ORIGINAL_NAME = "cosmos_modality", "cosmos_feature"
# Column of `raw.var`: the feature's modality has no raw, so its X stands in for scanpy's plots.
RAW_PLACEHOLDER = "cosmos_raw_placeholder"
# Keys of `uns`: which modality each entry belongs to, and the `uns["spatial"]` that was replaced.
FLAT_RECORD, ORIGINAL_SPATIAL = "cosmos_flat", "cosmos_former_spatial"
CELL_SLOTS = ("obs", "obsm", "obsp", "uns")
FEATURE_SLOTS = ("layers", "varm", "varp")
# Format 1 has the modalities' `uns` under this key, and no record of their other entries.
MODALITY_UNS = "cosmos_modality_uns"


def get_named_entries(slot: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the entries of `slot`, except X, which anndata lists among the layers under None."""
    return {key: values for key, values in slot.items() if key is not None}


def is_flattened(data: AnnData) -> bool:
    return ORIGINAL_SPATIAL in data.uns or bool(get_record(data.uns, FLAT_RECORD))


def unflatten_tissue(flat: AnnData, default_name: str) -> MuData:
    """Split `flat`. Features with no modality join the only one, or `default_name`."""
    uns = dict(flat.uns)
    contents = json.loads(uns.pop(FLAT_RECORD, {}).get("contents", "{}"))
    format_1_uns = uns.pop(MODALITY_UNS, {})
    modality_keys = contents.get("modalities") or {name: {} for name in format_1_uns}
    if ORIGINAL_SPATIAL in uns:
        # Libraries that the user has added since are kept.
        libraries, original = get_libraries(uns), uns.pop(ORIGINAL_SPATIAL)
        generated = contents.get("generated_libraries", libraries)
        added = {key: entry for key, entry in libraries.items() if key not in generated}
        uns[SPATIAL] = {**get_libraries({SPATIAL: original}), **added} if added else original
    slots = {"obs": dict(flat.obs.items()), "obsm": flat.obsm, "obsp": flat.obsp, "uns": uns}
    default_name = next(iter(modality_keys)) if len(modality_keys) == 1 else default_name
    modalities = _get_modalities(flat.var, default_name)
    is_only_modality = len(set(modalities)) == 1
    entries = {slot: get_named_entries(getattr(flat, slot)) for slot in FEATURE_SLOTS}
    matrices = AnnData(flat.X, flat.obs[[]], flat.var, **entries)

    assays = {}
    for name in dict.fromkeys(modalities):
        keys = modality_keys.get(name, {})
        cell_entries = {
            slot: {k: slots[slot][v] for k, v in keys.get(slot, {}).items() if v in slots[slot]}
            for slot in CELL_SLOTS
        }
        part = _select_features(matrices, modalities == name)
        var = _restore_var(part.var, name, is_only_modality=is_only_modality)
        features = {
            slot: _select_entries(getattr(part, slot), keys.get(slot, ()), is_only_modality)
            for slot in FEATURE_SLOTS
        }
        features["varm"] = _restore_varm(features["varm"], var, is_only_modality)
        obs = pd.DataFrame(cell_entries.pop("obs"), flat.obs_names)
        cell_entries["uns"] = cell_entries["uns"] or format_1_uns.get(name, {})
        raw = _select_raw(flat, name, default_name)
        assays[name] = AnnData(part.X, obs, var, raw=raw, **cell_entries, **features)

    def get_shared(slot: str) -> dict[str, Any]:
        private = {key for n in assays for key in modality_keys.get(n, {}).get(slot, {}).values()}
        private -= set(contents.get("shared", {}).get(slot, ()))
        return {key: value for key, value in slots[slot].items() if key not in private}

    tissue = MuData(assays)
    tissue.obs, tissue.uns = flat.obs, get_shared("uns")
    tissue.obsm.update(get_shared("obsm"))
    tissue.obsp.update(get_shared("obsp"))
    return tissue


def _get_modalities(var: pd.DataFrame, default_name: str) -> np.ndarray:
    modalities = var.get(MODALITY, pd.Series(np.nan, var.index))
    return modalities.astype(object).fillna(default_name).to_numpy(str).astype(object)


def _select_features(data: AnnData, columns: np.ndarray) -> AnnData:
    return data if columns.all() else data[:, columns].copy()


def _restore_var(var: pd.DataFrame, modality: str, *, is_only_modality: bool) -> pd.DataFrame:
    """Restore each feature's original name, unless the user has renamed it."""
    names = var.index.to_numpy(object, copy=True)
    original_names = var[ORIGINAL_NAME].to_numpy(object) if ORIGINAL_NAME in var else names
    suffix = re.compile(rf" \({re.escape(modality)}\)(-\d+)?")
    for index in np.flatnonzero(pd.notna(original_names) & (names != original_names)):
        original = str(original_names[index])
        if names[index].startswith(original) and suffix.fullmatch(names[index], len(original)):
            names[index] = original
    var = var.drop(columns=[MODALITY, ORIGINAL_NAME, RAW_PLACEHOLDER], errors="ignore")
    var = var.set_axis(pd.Index(names, name=var.index.name))
    return var if is_only_modality else _drop_padding(var)


def _drop_padding(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns of other modalities, and the nullable dtypes that they required."""
    frame = frame.dropna(axis=1, how="all")
    dtypes = frame.dropna(axis=1).dtypes
    return frame.astype({c: getattr(dtype, "numpy_dtype", dtype) for c, dtype in dtypes.items()})


def _select_entries(
    slot: Mapping[Any, Any], modality_keys: Collection[str], is_only_modality: bool
) -> dict[str, Any]:
    """Select the modality's original entries, and others that are not only padding."""
    entries = get_named_entries(slot).items()
    return {k: v for k, v in entries if is_only_modality or k in modality_keys or _has_values(v)}


def _restore_varm(
    varm: dict[str, Any], var: pd.DataFrame, is_only_modality: bool
) -> dict[str, Any]:
    restored = dict(varm)
    for key, values in varm.items():
        if isinstance(values, pd.DataFrame):
            table = values if is_only_modality else _drop_padding(values)
            restored[key] = table.set_axis(var.index)
        elif not is_only_modality and isinstance(values, np.ndarray) and values.ndim == 2:
            restored[key] = values[:, pd.notna(values).any(axis=0)]
    return restored


def _has_values(values: Any) -> bool:
    return bool(values.count_nonzero() if sp.issparse(values) else np.any(pd.notna(values)))


def _select_raw(flat: AnnData, name: str, default_name: str) -> dict[str, Any] | None:
    if (raw := flat.raw) is None:
        return None
    columns = _get_modalities(raw.var, default_name) == name
    if MODALITY not in raw.var and MODALITY in flat.var:  # the user has attached another raw
        columns |= raw.var_names.isin(flat.var_names[flat.var[MODALITY] == name])
    if RAW_PLACEHOLDER in raw.var:
        columns &= ~raw.var[RAW_PLACEHOLDER].to_numpy(bool)
    if not columns.any():
        return None
    part = _select_features(AnnData(raw.X, var=raw.var, varm=dict(raw.varm)), columns)
    is_only_modality = bool(columns.all())
    var = _restore_var(part.var, name, is_only_modality=is_only_modality)
    varm = _restore_varm(_select_entries(part.varm, (), is_only_modality), var, is_only_modality)
    return {"X": part.X, "var": var, "varm": varm}
