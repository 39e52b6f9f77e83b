"""Accuracy, CPU time and memory of `nc.tl.deconvolve_spots`. Use one thread.

`peer` needs rctd-py. `scaling` runs on Linux only.
"""

import argparse
import contextlib
import gc
import io
import os
import resource
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from cases import DEFAULT_DATA, show
from scipy.stats import poisson
from spot_mixtures import generate_mixtures

import napari_cosmos as nc

DATA_DIRECTORY = DEFAULT_DATA.parent
LOG_RATE_STEP = 0.02


def deconvolve_own(spots: ad.AnnData, reference: ad.AnnData, label: str) -> pd.DataFrame:
    nc.tl.deconvolve_spots(spots, {"atlas": reference}, label=label, device="cpu", progress=False)
    return spots.obsm.pop(f"fractions_{label}")


def deconvolve_rctd(spots: ad.AnnData, reference: ad.AnnData, label: str) -> pd.DataFrame:
    """Run full mode with the count filters off, which would drop most cells of a small panel."""
    import rctd

    config = rctd.RCTDConfig(UMI_min=1, counts_MIN=1, UMI_min_sigma=1, compile=False, device="cpu")
    with contextlib.redirect_stdout(io.StringIO()):
        profiles = rctd.Reference(reference, label, cell_min=1, min_UMI=1)
        result = rctd.run_rctd(spots, profiles, "full", config)
    weights = result.weights.clip(0)
    fractions = weights / weights.sum(axis=1, keepdims=True)
    return pd.DataFrame(fractions, spots.obs_names[result.pixel_mask], result.cell_type_names)


def write_rctd_tables(path: Path) -> None:
    """Compute the likelihood tables that rctd-py would otherwise download (404 MB)."""
    from rctd import _likelihood, _sigma

    means, log_rates = _likelihood.build_x_vals(), np.arange(-30, 8, LOG_RATE_STEP)
    probabilities = poisson.pmf(np.arange(1003)[:, None], np.exp(log_rates))
    probabilities[probabilities < 1e-100] = 0  # subnormal products are slow
    errors, tables = log_rates[:, None] - np.log(means), {"X_vals": means}
    for sigma in _sigma.SIGMA_ALL / 100:
        densities = _likelihood._ht_pdf_norm(errors / sigma) / sigma * (abs(errors) <= 20)
        table = np.log((LOG_RATE_STEP * probabilities @ densities).clip(1e-300))
        tables[f"Q_{sigma * 100:.0f}"] = table
    for count in (0, 3, 900):
        expected = np.log(_likelihood._get_q_single(means, count, 0.8))
        np.testing.assert_allclose(tables["Q_80"][count], expected, atol=0.01)
    np.savez(path, **tables)


def measure_cpu_time[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    gc.collect()  # so that neither method pays for the garbage of the other
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def read_case(*paths: str, label: str) -> tuple[ad.AnnData, ad.AnnData, str]:
    spots, reference = (ad.read_h5ad(DATA_DIRECTORY / path) for path in paths)
    reference = reference[reference.obs[label].notna()].copy()
    for data in (spots, reference):  # rctd-py matches exact names only
        data.var_names = data.var_names.str.upper()
        data.var_names_make_unique()
    return spots, reference, label


def iter_cases() -> Iterator[tuple[str, tuple, pd.DataFrame | None]]:
    """Yield each case's name, its arguments, and its true fractions if they are known."""
    suites = pd.read_csv(DATA_DIRECTORY / "suites.csv")
    for row in suites[suites["task"] == "fractions"].itertuples():
        case = read_case(f"{row.case}/tissue.h5ad", row.reference, label=row.label)
        truth = pd.read_csv(DATA_DIRECTORY / row.case / "proportions.csv", dtype={"cell": str})
        yield Path(row.case).name, case, (truth := truth.set_index("cell"))
        if "Inhibitory" in truth:
            skewed = truth[truth["Inhibitory"] > 0.5]
            yield "its mostly inhibitory spots", (case[0][skewed.index].copy(), *case[1:]), skewed
    paths = "sections/pdac_A/rna.h5ad", "references/pdac_indrop.h5ad"
    yield "pdac_A", read_case(*paths, label="cell_type"), None


def compare_with_peer() -> None:
    rows: dict[str, dict[str, float]] = {}
    for index, (name, case, truth) in enumerate(iter_cases()):
        scores = rows.setdefault(name, {})
        for method, function in {"ours": deconvolve_own, "rctd-py": deconvolve_rctd}.items():
            if index == 0:  # imports and compilation are not timed
                function(*case)
            fractions, scores[f"{method} CPU s"] = measure_cpu_time(function, *case)
            if truth is not None:
                fractions = fractions.reindex_like(truth).fillna(0)
                scores[f"{method} r"] = fractions.corrwith(truth).fillna(0).mean()
                scores[f"{method} RMSE"] = np.sqrt(np.square(fractions - truth).mean(axis=None))
    table = pd.DataFrame(rows).T
    table.loc["total"] = table.filter(like="CPU").sum()
    show(table.assign(ratio=table["rctd-py CPU s"] / table["ours CPU s"]))


def measure_scaling(bin_counts: list[int], gene_count: int) -> None:
    case = generate_mixtures(max(bin_counts), 20, gene_count, depth=200)
    var = pd.DataFrame(index=[f"ENSG{index:011}" for index in range(gene_count)])
    reference = ad.AnnData(case.cell_counts, {"type": case.cell_codes}, var)
    deconvolve_own(ad.AnnData(case.spot_counts[:100], var=var), reference, "type")
    rows = {}
    for count in sorted(bin_counts):
        spots = ad.AnnData(case.spot_counts[:count], var=var)
        fractions, seconds = measure_cpu_time(deconvolve_own, spots, reference, "type")
        rows[f"{count:,} bins"] = {
            "CPU s": seconds,
            "peak GiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
            "RMSE": np.sqrt(np.square(fractions - case.fractions[:count]).mean(axis=None)),
        }
    show(pd.DataFrame(rows).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["peer", "scaling"])
    parser.add_argument("--bins", type=int, nargs="+", default=[25_000, 100_000, 400_000])
    parser.add_argument("--genes", type=int, default=500)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.task == "scaling":
        measure_scaling(arguments.bins, arguments.genes)
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(os.environ.setdefault("RCTD_Q_MATRICES", f"{directory}/q_matrices.npz"))
        if not path.exists():
            write_rctd_tables(path)
        compare_with_peer()


if __name__ == "__main__":
    main()
