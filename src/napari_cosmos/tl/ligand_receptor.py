"""Ligand-receptor pairs at the contacts between labels."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..core.progress import report_progress
from ..core.statistics.permutation import compute_log_tail
from ..core.statistics.ranks import Scores
from ..data.columns import get_labels
from ..data.read_errors import translate_read_errors
from ..data.text_tables import detect_layout, read_frame
from ..data.tissue import DOMAIN
from ..operations.operation import operation
from .feature_values import Profile, add_fdr, build_profiles
from .projection.feature_matching import FeatureNames
from .section_selection import check_positive
from .spatial_smoothing import build_smoothing_graph

type Pairs = str | os.PathLike[str] | pd.DataFrame | Iterable[tuple[str, str]]

# The headings of CellChatDB, OmniPath, LIANA and CellPhoneDB.
PARTNER_HEADINGS = {
    "ligand": re.compile(
        r"(?i)(ligand|source|from|partner.?a)([ _.]?(gene|symbol|complex|name))*s?"
    ),
    "receptor": re.compile(
        r"(?i)(receptor|target|to|partner.?b)([ _.]?(gene|symbol|complex|name))*s?"
    ),
}
SUBUNIT_SEPARATOR = r"\s*[_+&,]\s*"


@operation()
def score_ligand_receptor_pairs(
    tissue: MuData,
    pairs: Pairs,
    key: str = DOMAIN,
    *,
    modality: str | None = None,
    n_neighbors: int = 6,
    min_cells: int = 10,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Find the ligands and receptors that are both enriched where two labels touch.

    A ligand is measured in the sender's cells that touch the receiver, and its receptor in the
    receiver's cells that touch the sender. Cells are not replicates, so `p` only ranks the pairs.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    pairs
        A CSV or TSV file or a DataFrame with the columns `ligand` and `receptor` (or `source` and
        `target`), or (ligand, receptor) tuples. "_" or "+" joins the subunits of a complex, and
        the lowest subunit counts. Letter case is ignored.
    key
        A column of labels in `obs`.
    modality
        By default, the modality that measures the most pairs.
    n_neighbors
        The number of nearest cells that a cell touches.
    min_cells
        Two labels are tested if each has this many cells that touch the other.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    A row for each `ligand`, `receptor`, `sender` and `receiver`, lowest `p` first: `ligand_mean`
    and `receptor_mean` of the normalised values, their geometric mean `score`, `p` and `fdr`. `p`
    is the larger of the two one-sided permutation P values against all cells.

    Examples
    --------
    >>> nc.tl.score_ligand_receptor_pairs(tissue, "pairs.csv", "stabmap_cell_type")
    """
    check_positive("n_neighbors", n_neighbors)
    check_positive("min_cells", min_cells)
    listed = _read_pairs(pairs)
    matches = [(each, _find_subunits(listed, each)) for each in build_profiles(tissue, modality)]
    matches = [match for match in matches if not match[0].source.is_scaled] or matches
    profile, subunits = max(matches, key=lambda match: listed.isin([*match[1]]).all(axis=1).sum())
    measured = listed[listed.isin(list(subunits)).all(axis=1)]
    if measured.empty or profile.source.is_scaled:
        raise CosmosError(
            f"{profile.modality} has unscaled values for none of the {len(listed):,} pairs, "
            f"such as {tuple(listed.iloc[0])}; it has features such as {profile.features.index[0]}."
        )
    if len(measured) < len(listed):
        warn(f"{len(measured):,} of {len(listed):,} pairs are measured in {profile.modality}.")
    columns = np.unique([index for name in measured.to_numpy().flat for index in subunits[name]])
    values = profile.values[:, columns]
    distribution = Scores.from_values(values, profile.source.undo_log, False).distribution
    contacts = _find_contact_cells(tissue, key, int(n_neighbors), min_cells)

    partners = {}
    for index, (labels, rows) in enumerate(contacts.items()):
        report_progress("Scoring pairs", index / len(contacts))
        sums = values[rows].sum(axis=0, dtype=float)
        tail = np.exp(compute_log_tail(distribution, sums, len(rows), tissue.n_obs))
        means = sums / len(rows)
        partners[labels] = means, np.where(means > values.mean(axis=0), tail, 1)
    # Repeating a complex's subunits gives each the same number, and changes no minimum or maximum.
    width = max(map(len, subunits.values()))
    ligands, receptors = (
        columns.searchsorted([np.resize(subunits[name], width) for name in names])
        for _, names in measured.items()
    )
    tables = []
    for (sender, receiver), (means, p) in partners.items():
        other_means, other_p = partners[receiver, sender]
        table = measured.assign(sender=sender, receiver=receiver)
        table["ligand_mean"] = means[ligands].min(axis=1)
        table["receptor_mean"] = other_means[receptors].min(axis=1)
        table["score"] = np.sqrt(table["ligand_mean"] * table["receptor_mean"])
        tables.append(table.assign(p=np.hstack([p[ligands], other_p[receptors]]).max(axis=1)))
    table = add_fdr(pd.concat(tables)).sort_values(["p", "score"], ascending=[True, False])
    return table.set_index((table["ligand"] + " → " + table["receptor"]).rename("pair"))


def _read_pairs(pairs: Pairs) -> pd.DataFrame:
    """Return the distinct rows of `ligand` and `receptor`."""
    if isinstance(pairs, str | os.PathLike):
        if not (path := Path(pairs).expanduser()).is_file():
            raise CosmosError(f"{path} does not exist.")
        with translate_read_errors(path):
            layout = detect_layout(path)
            pairs = read_frame(layout, range(len(layout.names))).set_axis(layout.names, axis=1)
    elif not isinstance(pairs, pd.DataFrame):
        pairs = pd.DataFrame(list(pairs)).rename(columns=dict(enumerate(PARTNER_HEADINGS)))
    columns = {}
    for role, heading in PARTNER_HEADINGS.items():
        names = {n: str(name).strip().lower() for n, name in enumerate(pairs)}
        if not (indices := [n for n in names if heading.fullmatch(names[n])]):
            raise CosmosError(f"pairs has no {role} column; it has {list(pairs.columns[:8])}.")
        # Beside a column of symbols, the plain one holds identifiers or family names. Beside
        # `ligand`, `source` holds a cell type or a database.
        index = max(indices, key=lambda n: ("symbol" in names[n], role in names[n]))
        columns[role] = pairs.iloc[:, index].astype("str").str.strip()
    table = pd.DataFrame(columns).dropna().drop_duplicates().reset_index(drop=True)
    if table.empty:
        raise CosmosError("pairs has no rows.")
    return table


def _find_subunits(pairs: pd.DataFrame, profile: Profile) -> dict[str, list[int]]:
    """Map each partner whose subunits are all measured to their feature indices."""
    partners = pd.unique(pairs.to_numpy().ravel())
    parts = {name: re.split(SUBUNIT_SEPARATOR, name.removeprefix("COMPLEX:")) for name in partners}
    queries = list({*partners, *(part for names in parts.values() for part in names)})
    var = profile.tissue.mod[profile.modality].var
    matches = FeatureNames.from_var(var, profile.source.count_kind).find(queries)
    found = {queries[query]: index for query, index in matches.sort_values("feature").to_numpy()}
    parts |= {name: [name] for name in partners if name in found}
    return {key: [found[n] for n in names] for key, names in parts.items() if {*names} <= {*found}}


def _find_contact_cells(
    tissue: MuData, key: str, n_neighbors: int, min_cells: int
) -> dict[tuple[str, str], np.ndarray]:
    """Map each two labels to the rows of the first that touch the second."""
    labels = get_labels(tissue, key).cat
    names, codes = list(map(str, labels.categories)), labels.codes.to_numpy(np.int64)
    graph = build_smoothing_graph(tissue, n_neighbors)
    cells, others = np.r_[graph.row, graph.col], np.r_[graph.col, graph.row]
    is_contact = (codes[cells] != codes[others]) & (np.minimum(codes[cells], codes[others]) >= 0)
    cells, others = cells[is_contact], others[is_contact]
    entries = np.ones(len(cells)), (codes[cells] * len(names) + codes[others], cells)
    groups = sp.csr_array(entries, (len(names) ** 2, tissue.n_obs))
    sizes = np.diff(groups.indptr).reshape(len(names), -1)
    contacts = {
        (names[first], names[second]): groups[[first * len(names) + second]].indices
        for first, second in np.argwhere(np.minimum(sizes, sizes.T) >= min_cells)
    }
    if not contacts:
        raise CosmosError(f"No two labels of {key!r} touch at min_cells={min_cells} cells each.")
    return contacts
