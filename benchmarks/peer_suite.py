"""Score the peers on the annotated sections of suites.csv, and print the ARI by section and study.

Each peer runs with one seed and the true number of regions. Its embedding and domains for each
section are cached, so an interrupted run resumes. Delete the cache after changing a setting.

The peers' packages `COSMOS`, `SpatialGlue`, `GraphST` and `SpaLP` must be importable, and so must
`scanpy`, `skmisc`, `igraph` and `leidenalg`.
"""

import argparse
import contextlib
import sys
import traceback
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from cases import DEFAULT_DATA, list_case_files, read_regions, score_domains
from peer_adapters import PEERS, Platform

import napari_cosmos as nc

SPOT_ARRAY = Platform("10x", "10X", 4)
IMAGED_RNA = Platform("SPOTS", "Stereo", 6)
PLATFORM_OF_STUDY = {
    "codex": Platform("SPOTS", "Stereo", 4),
    # Of these studies, GraphST's tutorials refine the domains only on DLPFC.
    "dlpfc": SPOT_ARRAY._replace(graphst_refinement=True),
    "her2st": SPOT_ARRAY,
    "lymph_node": SPOT_ARRAY,
    "merfish": IMAGED_RNA,
    "mouse_anterior": SPOT_ARRAY,
    "olfactory_bulb": SPOT_ARRAY,
    "p22": Platform("Spatial-epigenome-transcriptome", "Stereo", 4),
    "pdac": SPOT_ARRAY,
    "starmap": IMAGED_RNA,
}


def list_sections(data_directory):
    """List the smallest section of each study first, then the others, each in order of size."""
    sections = pd.read_csv(data_directory / "suites.csv").query("task == 'domains'")
    sections = sections.assign(
        name=[Path(case).name for case in sections.case],
        cell_count=[len(pd.read_csv(data_directory / c / "truth.csv")) for c in sections.case],
    ).sort_values("cell_count")
    return sections.iloc[sections.duplicated("study").argsort(kind="stable")]


def read_assays(data_directory, case):
    """Read each modality in the cell order of the first, with its kind in `uns["kind"]`."""
    assays = []
    # The peers' tutorials pass RNA first, and SpatialGlue weights the two positions differently.
    for path in sorted(list_case_files(data_directory, case), key=lambda path: path.stem != "rna"):
        assay = ad.read_h5ad(path)
        # Nucleus counts by class get the preprocessing of a small protein panel in every section.
        is_histology = path.stem == "histology"
        assay.uns["kind"] = "protein" if is_histology else nc.pp.detect(assay, path.stem)
        assays.append(assay[assays[0].obs_names].copy() if assays else assay)
    return assays


def get_domains_path(cache_directory, peer_name, section):
    return cache_directory / peer_name / f"{section.name}.csv"


@contextlib.contextmanager
def open_atomically(path):
    """Write to a temporary file and rename it, so that an interrupt leaves no truncated `path`."""
    temporary_path = path.with_suffix(".partial")
    with temporary_path.open("wb") as file:
        yield file
    temporary_path.replace(path)


def run_peer(peer, section, data_directory, domains_path):
    assays, platform = read_assays(data_directory, section.case), PLATFORM_OF_STUDY[section.study]
    embedding_path = domains_path.with_suffix(".npy")
    if not embedding_path.exists():
        with open_atomically(embedding_path) as file:
            np.save(file, peer.embed_section(assays, platform))
    # The P22 annotation leaves one further region unnamed.
    domain_count = read_regions(data_directory, section.case).nunique() + (section.study == "p22")
    coordinates = assays[0].obsm["spatial"].astype(float)
    variants = peer.cluster_embedding(np.load(embedding_path), domain_count, coordinates, platform)
    with open_atomically(domains_path) as file:
        pd.DataFrame(variants, assays[0].obs_names).to_csv(file, index_label="cell")


def run_uncached_pairs(sections, peer_names, data_directory, cache_directory):
    """Run each (peer, section) pair that has no cached domains, and return the failure count."""
    failure_count = 0
    for section in sections.itertuples():
        for name in peer_names:
            peer, path = PEERS[name], get_domains_path(cache_directory, name, section)
            if path.exists():
                continue
            if section.cell_count > peer.max_cell_count:
                reason = f"cell_count={section.cell_count} exceeds {peer.max_cell_count}"
                print(f"Skipping {name} on {section.name}: {reason}", file=sys.stderr)
                continue
            print(f"Running {name} on {section.name}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                path.with_suffix(".log").open("w", buffering=1) as log,
                contextlib.redirect_stdout(log),
                contextlib.redirect_stderr(log),
            ):
                try:
                    run_peer(peer, section, data_directory, path)
                except Exception:
                    traceback.print_exc()
            if not path.exists():
                failure_count += 1
                print(f"{name} failed on {section.name}: see {log.name}", file=sys.stderr)
    return failure_count


def score_cached_domains(sections, peer_names, data_directory, cache_directory):
    """Return the ARI with a row for each section and a column for each clustering variant."""
    columns = {}
    for name in peer_names:
        for section in sections.itertuples():
            if (path := get_domains_path(cache_directory, name, section)).exists():
                variants = pd.read_csv(path, dtype=str).set_index("cell")
                for variant, domains in variants.items():
                    ari = score_domains(data_directory, section.case, domains)
                    columns.setdefault(variant, {})[section.study, section.name] = ari
    index = pd.MultiIndex.from_frame(sections[["study", "name"]], names=["study", "section"])
    return pd.DataFrame(columns, index).sort_index()


def average_by_study(scores):
    """Average each study over the sections shared by the peers that ran on it, then the studies."""
    means, section_counts = {}, {}
    for study, sections in scores.groupby("study"):
        shared = sections.dropna(axis="columns", how="all").dropna()
        means[study] = shared.mean().reindex(scores.columns)
        section_counts[study] = f"{0 if shared.empty else len(shared)} of {len(sections)}"
    table = pd.DataFrame(means).T
    shared_studies = table.dropna()
    table.loc["Mean"] = table.mean(skipna=False)
    if len(shared_studies) < len(means):
        table.loc[f"Mean of {len(shared_studies)} shared studies"] = shared_studies.mean()
    return table.assign(Sections=pd.Series(section_counts))


def main(argv=None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache-directory", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA.parent, help="has suites.csv")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    studies = list(PLATFORM_OF_STUDY)
    parser.add_argument("--studies", nargs="+", choices=studies, default=studies)
    parser.add_argument("--cached-only", action="store_true", help="print without running a peer")
    options = parser.parse_args(argv)
    sections = list_sections(options.data)
    sections = sections[sections.study.isin(options.studies)]
    arguments = sections, options.peers, options.data, options.cache_directory
    failure_count = 0 if options.cached_only else run_uncached_pairs(*arguments)
    scores = score_cached_domains(*arguments)
    if scores.empty:
        parser.exit(1, f"No results in --cache-directory {options.cache_directory}\n")
    for table in (scores, average_by_study(scores)):
        print(table.to_string(float_format="{:.3f}".format, na_rep="-"), end="\n\n")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
