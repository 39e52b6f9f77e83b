"""The keys and records of cell-type fractions, and their column names in saved files."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from .columns import FRACTIONS_PREFIX
from .palette import build_palette, get_saved_colors
from .records import get_record
from .tissue import make_unused_name

# A slash would nest a column in HDF5, and anndata reserves "_index".
RESERVED_NAME = re.compile(r"[/\x00]|^_index$|^\.*$")


def get_fractions_key(label: str) -> str:
    return FRACTIONS_PREFIX + str(label).replace("/", "_")


def list_fraction_tables(tissue: MuData | AnnData) -> dict[str, pd.DataFrame]:
    """Return each table of fractions, by its key in `obsm`."""
    keys = (key for key in tissue.obsm if key.startswith(FRACTIONS_PREFIX))
    return {key: table for key in keys if isinstance(table := tissue.obsm[key], pd.DataFrame)}


def get_fractions(tissue: MuData, key: str) -> pd.DataFrame:
    if key not in (tables := list_fraction_tables(tissue)):
        advice = f"use {', '.join(tables)}" if tables else "run nc.tl.deconvolve_spots first"
        raise CosmosError(f"There are no fractions in obsm[{key!r}]; {advice}.")
    return tables[key]


def get_fraction_colors(tissue: MuData, key: str) -> list[str]:
    type_count = get_fractions(tissue, key).shape[1]
    return get_saved_colors(tissue.uns, key, type_count) or build_palette(type_count)


def stack_fractions(tissue: MuData) -> pd.DataFrame:
    """Return all fractions as one table, with columns named "fractions_<label>:<type>"."""
    tables = (table.add_prefix(f"{key}:") for key, table in list_fraction_tables(tissue).items())
    return pd.concat([tissue.obs[[]], *tables], axis=1)


def _encode_type_names(names: Iterable[Any]) -> list[str]:
    encoded = list(map(str, names))
    for index, name in enumerate(encoded):
        if RESERVED_NAME.search(name):
            encoded[index] = make_unused_name(RESERVED_NAME.sub("_", name), encoded)
    return encoded


def encode_fractions(tissue: MuData) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Return entries of `obsm` with columns that HDF5 can name, and of `uns` with their names."""
    tables, records = {}, {}
    for key, table in list_fraction_tables(tissue).items():
        if (encoded := _encode_type_names(table.columns)) != list(table.columns):
            tables[key] = table.set_axis(encoded, axis=1)
            names = json.dumps(dict(zip(encoded, map(str, table.columns), strict=True)))
            records[key] = {"format_version": 1, **get_record(tissue.uns, key), "names": names}
    return tables, records


def decode_fractions(content: MuData | AnnData) -> None:
    """Restore the type names that `encode_fractions` replaced."""
    for key, table in list_fraction_tables(content).items():
        record: Mapping[str, Any] = get_record(content.uns, key)
        if "names" in record:
            content.obsm[key] = table.rename(columns=json.loads(record["names"]))
            content.uns[key] = {name: value for name, value in record.items() if name != "names"}
