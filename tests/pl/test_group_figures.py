"""Dot plots, violins, heat maps and compositions, against scanpy, scipy and pandas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.colors import to_hex
from scipy.stats import gaussian_kde

import napari_cosmos as nc
from napari_cosmos.pl.display_names import format_feature_keys, get_embedding_title
from napari_cosmos.tl.feature_values import get_normalized_values

GENES = ["Gene007", "Gene002", "Gene030"]
ORDER, COLORS = ["z", "a", "m"], ["#ff0000", "#00ff00", "#0000ff"]


@pytest.fixture
def grouped(tissue):
    """Add groups in no alphabetical order, with an unused category and unlabelled cells."""
    labels = np.random.default_rng(0).choice([*ORDER, None], tissue.n_obs)
    tissue.obs["group"] = pd.Categorical(labels, ["z", "unused", "a", "m"])
    tissue.uns["group_colors"] = [COLORS[0], "#123456", *COLORS[1:]]
    return tissue


@pytest.fixture
def logged(grouped):
    import scanpy

    data = grouped["rna"].copy()
    data.obs["group"] = grouped.obs["group"].cat.remove_unused_categories()
    data.X = sp.csr_matrix(data.X, dtype=float).toarray()
    scanpy.pp.normalize_total(data)
    scanpy.pp.log1p(data)
    return data[data.obs["group"].notna()].copy()


def get_texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("standard_scale", [None, "var", "group"])
def test_dotplot_and_heatmap_match_scanpy(grouped, logged, standard_scale):
    import scanpy

    options = {"standard_scale": standard_scale}
    expected = scanpy.pl.dotplot(logged, GENES, "group", return_fig=True, **options)
    axes = nc.pl.dotplot(grouped, GENES, "group", **options).axes[0]
    marks, dots = axes.collections
    x, y = dots.get_offsets().astype(int).T
    means = expected.dot_color_df.loc[ORDER, GENES].to_numpy()
    fractions = expected.dot_size_df.loc[ORDER, GENES].to_numpy()
    np.testing.assert_allclose(dots.get_array(), means[y, x], atol=1e-4)
    np.testing.assert_allclose(dots.get_sizes() / 15**2, fractions[y, x])
    assert get_texts(axes.get_xticklabels()) == GENES
    assert get_texts(axes.get_yticklabels()) == ORDER
    assert list(map(to_hex, marks.get_facecolor())) == COLORS

    expected = scanpy.pl.matrixplot(logged, GENES, "group", return_fig=True, **options)
    mesh = nc.pl.marker_heatmap(grouped, GENES, "group", **options).axes[0].collections[1]
    np.testing.assert_allclose(mesh.get_array(), expected.values_df.loc[ORDER, GENES], atol=1e-4)


def test_violin_matches_the_kernel_density_of_scanpys_values(grouped, logged):
    axes = nc.pl.violin(grouped, GENES[0], "group").axes[0]
    violins = axes.collections[0]
    assert get_texts(axes.get_xticklabels()) == ORDER
    assert list(map(to_hex, violins.get_facecolor())) == COLORS
    for index, (name, path) in enumerate(zip(ORDER, violins.get_paths(), strict=True)):
        values = np.ravel(logged[logged.obs["group"] == name, GENES[0]].X)
        x, y = path.vertices.T
        density = gaussian_kde(values)(y)
        np.testing.assert_allclose(np.abs(x - index) / 0.42, density / density.max(), atol=0.005)
        np.testing.assert_allclose([y.min(), y.max()], [values.min(), values.max()], atol=1e-4)
        assert axes.lines[0].get_ydata()[index] == pytest.approx(np.median(values), abs=1e-4)


@pytest.mark.parametrize("kind", ["rna", "peaks", "protein", "normalized"])
@pytest.mark.parametrize("convert", [sp.csr_array, sp.csc_matrix, np.asarray])
def test_group_means_have_the_values_of_the_maps(grouped, kind, convert):
    counts = sp.csr_array(grouped["rna"].X).toarray()
    counts[:3] = 0
    grouped["rna"].X, grouped["rna"].uns["cosmos_kind"] = convert(counts), kind
    grouped.obs["score"] = [np.nan, -1, 0, 2] * 100
    names = [*GENES, "score", grouped["protein"].var_names[0]]
    table = nc.tl.group_means(grouped, names, "group")
    values = get_normalized_values(grouped, names)
    is_positive = (values > 0).astype(float).where(values.notna())
    for column, source in {"mean": values, "fraction": is_positive}.items():
        expected = source.groupby(grouped.obs["group"], observed=True).mean()
        np.testing.assert_allclose(table[column], expected.to_numpy().T.ravel(), rtol=1e-4)


def test_marker_heatmap_defaults_to_the_markers_in_category_order(tissue):
    expected = nc.tl.domain_markers(tissue, "region", top=1)["symbol"].unique()
    axes = nc.pl.marker_heatmap(tissue, groupby="region", top=1).axes[0]
    assert get_texts(axes.get_xticklabels()) == list(expected)


@pytest.mark.parametrize(
    ("features", "match"), [([], "1 to 500"), ([3], "not 3"), (["Absent"], "'Absent'")]
)
def test_dotplot_rejects_invalid_features(grouped, features, match):
    with pytest.raises(nc.CosmosError, match=match):
        nc.pl.dotplot(grouped, features, "group")


def test_composition_of_labels_equals_that_of_their_fractions(grouped):
    expected = pd.crosstab(grouped.obs["region"], grouped.obs["group"], normalize="index")
    fractions = pd.get_dummies(grouped.obs["group"], dtype=float)
    grouped.obsm["fractions_type"] = fractions.where(grouped.obs["group"].notna(), axis=0)
    grouped.uns["fractions_type_colors"] = grouped.uns["group_colors"]
    for key in ("group", "fractions_type"):
        np.testing.assert_allclose(
            nc.tl.composition(grouped, key, "region")[ORDER], expected[ORDER]
        )
        axes = nc.pl.composition(grouped, key, "region").axes[0]
        assert get_texts(axes.get_yticklabels()) == list(expected.index)
        bars = {to_hex(each[0].get_facecolor()): each.datavalues for each in axes.containers}
        for name, color in zip(ORDER, COLORS, strict=True):
            np.testing.assert_allclose(bars[color], expected[name])


def test_display_names_are_symbols_unless_ambiguous(tissue):
    tissue["rna"].var["gene_symbols"] = ["Cux2", "Cd4", "Twin", "Twin", *[""] * 56]
    tissue["protein"].var_names = ["CD4", *tissue["protein"].var_names[1:]]
    expected = {
        "Cux2, Gene001 (rna)": "Cux2",
        "Cd4, Gene002 (rna)": "Cd4 (rna)",
        "CD4 (protein)": "CD4 (protein)",
        "Twin, Gene003 (rna)": "Twin, Gene003 (rna)",
    }
    assert format_feature_keys(tissue, list(expected)) == list(expected.values())
    titles = [get_embedding_title(tissue, key) for key in ("X_cosmos", "rna:X_pca")]
    assert titles == ["COSMOS", "pca (rna)"]
