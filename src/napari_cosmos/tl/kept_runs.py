"""Keep COSMOS runs under names, to compare them or to go back to one."""

import re
from functools import partial
from itertools import count

from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.anndata_adapter import accept_anndata
from ..data.hidden_labels import set_hidden_labels
from ..data.records import get_record, set_record
from ..data.tissue import (
    CURATED,
    DOMAIN,
    RECORD,
    RUN_PREFIX,
    ResultKeys,
    get_run_record,
    get_undo_history,
    is_trained,
    make_unused_name,
    set_undo_history,
)
from ..operations.operation import FunctionUpdate, ResultUpdate, operation


@accept_anndata
def runs(tissue: MuData) -> dict[str, str]:
    """List the kept runs.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Returns
    -------
    The column of each run's domains, by the run's name.
    """
    return {name: ResultKeys(key).domain for name, key in get_run_keys(tissue).items()}


@operation()
def keep_run(tissue: MuData, name: str) -> ResultUpdate:
    """Keep a copy of the current results, which later runs do not change.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    name
        The name of the kept run.

    Notes
    -----
    Writes what `cosmos` writes, with the prefix `cosmos_run<n>`.
    """
    return FunctionUpdate(partial(_keep_run, name=name))


@operation()
def restore_run(tissue: MuData, name: str) -> ResultUpdate:
    """Make a kept run the current one.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    name
        The name of the kept run.

    Notes
    -----
    Replaces what `cosmos` writes. Edited domains are first kept as the run "curated".
    """
    return FunctionUpdate(partial(_restore_run, name=name))


@operation()
def remove_run(tissue: MuData, name: str) -> ResultUpdate:
    """Delete a kept run.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    name
        The name of the kept run.

    Notes
    -----
    Deletes its entries of `obs`, `obsm` and `uns`.
    """
    return FunctionUpdate(partial(_remove_run, name=name))


def _keep_run(tissue: MuData, name: str) -> None:
    record, kept_runs = get_run_record(tissue), get_run_keys(tissue)
    if not name.strip() or name in kept_runs:
        raise CosmosError(f"name={name!r} is empty or already identifies a kept run.")
    _copy_run(tissue, RECORD, key := get_run_key(tissue, name))
    set_record(tissue.uns, key, record | {"name": name})


def _restore_run(tissue: MuData, name: str) -> None:
    key = _require_run_key(tissue, name)
    back_up_curated_run(tissue)
    clear_run(tissue, RECORD)
    _copy_run(tissue, key, RECORD)
    set_record(tissue.uns, RECORD, {k: v for k, v in tissue.uns[key].items() if k != "name"})


def _remove_run(tissue: MuData, name: str) -> None:
    clear_run(tissue, key := _require_run_key(tissue, name))
    del tissue.uns[key]


def back_up_curated_run(tissue: MuData) -> None:
    """Keep edited domains as a run before they are replaced."""
    set_undo_history(tissue, [each for each in get_undo_history(tissue) if each.key != DOMAIN])
    set_hidden_labels(tissue, DOMAIN, [])
    if not (is_trained(tissue) and tissue.uns[RECORD].get(CURATED)):
        return
    kept_runs = runs(tissue)
    if not any(tissue.obs[column].equals(tissue.obs[DOMAIN]) for column in kept_runs.values()):
        _keep_run(tissue, name := make_unused_name("curated", kept_runs))
        warn(f"The edited domains are kept as the run {name!r}.")


def get_run_keys(tissue: MuData) -> dict[str, str]:
    keys = (key for key in tissue.uns if re.fullmatch(rf"{RUN_PREFIX}\d+", str(key)))
    keys = (key for key in keys if get_record(tissue.uns, key))
    return {tissue.uns[key]["name"]: key for key in sorted(keys, key=lambda k: (len(k), k))}


def get_run_key(tissue: MuData, name: str) -> str:
    """Return the prefix of the run `name`, or else an unused one."""
    kept_runs = get_run_keys(tissue)
    return kept_runs.get(name) or next(
        k for n in count(1) if (k := f"{RUN_PREFIX}{n}") not in kept_runs.values()
    )


def clear_run(tissue: MuData, key: str) -> None:
    """Delete a run's results, except its record."""
    for column in _list_run_columns(tissue, key):
        del tissue.obs[column]
    for embedding in (f"X_{key}", f"X_{key}_inputs", f"X_{key}_umap"):
        tissue.obsm.pop(embedding, None)
    tissue.uns.pop(f"{key}_domain_colors", None)


def _require_run_key(tissue: MuData, name: str) -> str:
    if name not in (kept_runs := get_run_keys(tissue)):
        raise CosmosError(f"There is no run {name!r}; the kept ones are: {', '.join(kept_runs)}.")
    return kept_runs[name]


def _list_run_columns(tissue: MuData, key: str) -> list[str]:
    pattern = re.compile(rf"{re.escape(key)}_(domain|domain_confidence|pseudotime|weight_.*)", re.S)
    return [column for column in tissue.obs if pattern.fullmatch(str(column))]


def _copy_run(tissue: MuData, source: str, target: str) -> None:
    for column in _list_run_columns(tissue, source):
        tissue.obs[target + column.removeprefix(source)] = tissue.obs[column].copy()
    for suffix in ("", "_inputs"):
        if f"X_{source}{suffix}" in tissue.obsm:
            tissue.obsm[f"X_{target}{suffix}"] = tissue.obsm[f"X_{source}{suffix}"]
    if (colors := tissue.uns.get(f"{source}_domain_colors")) is not None:
        tissue.uns[f"{target}_domain_colors"] = colors
