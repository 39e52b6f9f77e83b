"""Detection of slides, samples and z planes that are not declared as sections."""

import anndata
import numpy as np
import pandas as pd
import pytest
from support import FAST_SETTINGS, build_square_grid

import napari_cosmos as nc
from napari_cosmos.data.section_record import get_section_column

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
CELL_COUNT = 900


def make_slide(seed, axis=0, xy=None, prefix="Gene"):
    """Three stripes along `axis`, each with ten marker genes."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 900, (CELL_COUNT, 2)) if xy is None else xy
    means = np.where(np.arange(40) // 10 == xy[:, [axis]] // 300, 4, 1)
    return anndata.AnnData(
        rng.poisson(means).astype(np.float32),
        pd.DataFrame(index=[f"cell{index}" for index in range(len(xy))]),
        pd.DataFrame(index=[f"{prefix}{index}" for index in range(40)]),
        obsm={"spatial": xy},
    )


def concatenate(slides, column=None, shuffle=False):
    joined = anndata.concat(dict(zip("ABCD", slides, strict=False)), label=column, index_unique="-")
    return joined[np.random.default_rng(0).permutation(joined.n_obs)].copy() if shuffle else joined


def add_z(slide, z):
    slide.obsm["spatial"] = np.c_[slide.obsm["spatial"], np.broadcast_to(z, slide.n_obs)]
    return slide


@pytest.fixture
def read(tmp_path):
    def write_and_read(*assays, **options):
        paths = [tmp_path / f"file{index}.h5ad" for index in range(len(assays))]
        for assay, path in zip(assays, paths, strict=True):
            assay.write_h5ad(path)
        return nc.read(*paths, **options)

    return write_and_read


def assert_sections_are_slides(tissue):
    table = pd.crosstab(tissue.obs_names.str[-1], tissue.obs[get_section_column(tissue)].to_numpy())
    assert ((table > 0).sum(axis=0) == 1).all()
    assert ((table > 0).sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("column", "axis", "shuffle"),
    [("sample", 0, False), ("orig.ident", 1, True), ("batch", 1, True), ("group", 1, False)],
)
def test_read_declares_overlapping_samples(read, column, axis, shuffle):
    with pytest.warns(nc.CosmosWarning, match=f"2 groups of '{column}' overlap"):
        tissue = read(concatenate([make_slide(0), make_slide(1, axis)], column, shuffle))
    assert get_section_column(tissue) == column


def test_read_declares_samples_on_one_grid(read):
    slides = [make_slide(seed, xy=30 * build_square_grid(30)) for seed in range(2)]
    assert get_section_column(read(concatenate(slides, "group"))) == "group"


def test_read_combines_nested_columns(read):
    joined = concatenate([make_slide(seed, seed % 2) for seed in range(4)])
    joined.obs["patient"] = np.repeat(["p1", "p2"], 2 * CELL_COUNT)
    joined.obs["slice"] = np.repeat([1, 2, 1, 2], CELL_COUNT)
    assert_sections_are_slides(read(joined))


@pytest.mark.parametrize(("z", "axis"), [(50, 0), (1, 1), (np.linspace(100, 110, CELL_COUNT), 1)])
def test_read_declares_z_planes(read, z, axis):
    slides = [add_z(make_slide(0), 0), add_z(make_slide(1, axis), z)]
    assert_sections_are_slides(read(concatenate(slides, shuffle=True)))


def test_read_declares_z_column_of_table(tmp_path):
    joined = concatenate([make_slide(0), make_slide(1, 1)])
    x, y = joined.obsm["spatial"].T
    table = joined.to_df().assign(x=x, y=y, z=np.repeat([0.5, 1.5], CELL_COUNT))
    table.rename_axis("cell").to_csv(tmp_path / "cells.csv")
    assert_sections_are_slides(nc.read(tmp_path / "cells.csv"))


@pytest.mark.parametrize("step", [1e-9, 1, 1.5])
def test_read_keeps_one_section_with_depth(read, step):
    z = np.sort(np.random.default_rng(0).uniform(0, 10, CELL_COUNT)) // step * step
    assert get_section_column(read(add_z(make_slide(0), z))) is None


@pytest.mark.parametrize("column", ["cell_type", "population"])
def test_read_keeps_one_section_sorted_by_cell_type(read, column):
    slide = make_slide(0)
    slide.obs[column] = np.repeat(["T", "B", "NK"], CELL_COUNT // 3)
    slide.X[: CELL_COUNT // 3, 30:] += 10
    assert get_section_column(read(slide)) is None


def test_read_keeps_one_section_of_adjacent_fields(read):
    slide = make_slide(0)
    slide.obs["fov"] = (slide.obsm["spatial"] // 180 @ [1, 5]).astype(int)
    assert get_section_column(read(slide[slide.obs["fov"].argsort().to_numpy()].copy())) is None


def test_cosmos_rejects_undeclared_samples(read):
    joined = concatenate([make_slide(0), make_slide(1, 1)], "sample")
    with pytest.raises(nc.CosmosError, match="set_sections with 'sample'"):
        nc.tl.cosmos(nc.io.join({"rna": joined}), n_domains=3, **FAST_SETTINGS)
    nc.tl.cosmos(tissue := read(joined, section=""), n_domains=3, **FAST_SETTINGS)
    assert (get_section_column(tissue), tissue.obs["cosmos_domain"].nunique()) == (None, 3)


@pytest.mark.parametrize(
    ("second", "evidence"),
    [
        (make_slide(1), "same features at different coordinates"),
        (make_slide(1, xy=make_slide(0).obsm["spatial"] + 40), "same features at different"),
        (make_slide(1, prefix="CD"), "unrelated coordinates"),
        (make_slide(1, xy=make_slide(0).obsm["spatial"][::-1], prefix="CD"), "unrelated"),
    ],
)
def test_read_rejects_two_slides_as_modalities(read, second, evidence):
    with pytest.raises(nc.CosmosError, match=f"{evidence}.*read_sections"):
        read(make_slide(0), second)


def test_join_accepts_row_permuted_copy_of_modality():
    slide = make_slide(0)
    permuted = slide[np.random.default_rng(0).permutation(slide.n_obs)].copy()
    permuted.obs_names = slide.obs_names
    tissue = nc.io.join({"rna": slide, "control": permuted})
    np.testing.assert_array_equal(tissue.obsm["spatial"], slide.obsm["spatial"])


def test_join_rejects_slides_that_cover_other_spots():
    first, second = (make_slide(seed, xy=30 * build_square_grid(30)) for seed in range(2))
    with pytest.raises(nc.CosmosError, match="different sets of cells"):
        nc.io.join({"a": first[:600].copy(), "b": second[300:].copy()})


def test_read_joins_modalities_in_different_frames(read):
    rna = make_slide(0)
    protein = make_slide(1, xy=rna.obsm["spatial"][:, ::-1] / 4 + 7, prefix="CD")
    assert read(rna, protein).shape == (CELL_COUNT, 80)


@pytest.mark.parametrize("column", ["sample", "label"])
@pytest.mark.parametrize("with_counts", [True, False])
def test_read_keeps_numeric_section_names_apart(tmp_path, column, with_counts):
    slide = make_slide(0)
    slide.write_h5ad(tmp_path / "rna.h5ad")
    x, y = slide.obsm["spatial"].T
    table = slide.to_df() if with_counts else slide.obs
    table = table.assign(x=x, y=y, **{column: ["1.1", "1.10"] * (CELL_COUNT // 2)})
    table.rename_axis("cell").to_csv(tmp_path / "cells.csv")
    names = ["cells.csv"] if with_counts else ["rna.h5ad", "cells.csv"]
    tissue = nc.read(*(tmp_path / name for name in names), section=column)
    assert set(tissue.obs[column]) == {"1.1", "1.10"}


@pytest.mark.parametrize("slide_count", [1, 2])
def test_read_compares_position_tables_only_of_repeated_assays(tmp_path, slide_count):
    for seed in range(2):
        slide = make_slide(seed)
        positions = pd.DataFrame(slide.obsm.pop("spatial"), slide.obs_names, ["x", "y"])
        positions.to_csv(tmp_path / f"positions{seed}.csv")
        if seed < slide_count:
            slide.write_h5ad(tmp_path / f"rna{seed}.h5ad")
    if slide_count == 1:
        assert nc.read(*sorted(tmp_path.iterdir())).n_obs == CELL_COUNT
    else:
        with pytest.raises(nc.CosmosError, match="different slides"):
            nc.read(*sorted(tmp_path.iterdir()))
