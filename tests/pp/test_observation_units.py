import anndata as ad
import numpy as np
import pandas as pd
import pytest

import napari_cosmos as nc

RNG = np.random.default_rng(0)
SQUARE = np.column_stack(np.divmod(np.arange(400), 20)).astype(float)
HEXAGONAL = (SQUARE + [0.5, 0] * (SQUARE[:, 1:] % 2)) * [1, 0.866]
RANDOM = RNG.uniform(0, 20, (400, 2))
BARCODES = ["".join(letters) + "-1" for letters in RNG.choice(list("ACGT"), (400, 16))]


def make_tissue(xy, microns=None, names=None, depth=100, **columns):
    obs = pd.DataFrame(columns, names or [f"row{index}" for index in range(len(xy))])
    counts = np.random.default_rng(0).poisson(depth / 10, (len(xy), 10)).astype(np.float32)
    tissue = nc.io.join({"rna": ad.AnnData(counts, obs, obsm={"spatial": xy})})
    nc.histology.set_units(tissue, microns)
    return tissue


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"xy": HEXAGONAL + RNG.normal(0, 0.03, (400, 2))}, "spots"),
        ({"xy": SQUARE[RNG.random(400) < 0.7]}, "spots"),
        ({"xy": SQUARE, "microns": 8}, "bins"),
        ({"xy": RANDOM}, "cells"),
        ({"xy": (10 * RANDOM).round(), "depth": 20_000}, "cells"),
        ({"xy": RANDOM, "microns": 500}, "cells"),
        ({"xy": RANDOM, "microns": 500, "depth": 20_000}, "spots"),
        ({"xy": RANDOM, "names": BARCODES}, "cells"),
        ({"xy": RANDOM, "names": BARCODES, "array_row": 1}, "spots"),
        ({"xy": RANDOM, "names": [barcode[2:16] for barcode in BARCODES]}, "spots"),
        ({"xy": RANDOM, "names": [f"s_008um_00001_{index:05}-1" for index in range(400)]}, "bins"),
    ],
)
def test_detect_observation_unit_uses_platform_spacing_and_depth(arguments, expected):
    unit = nc.pp.detect_observation_unit(make_tissue(**arguments))
    assert unit.name == expected
    assert unit.description.startswith(f"Treated as {expected}")


def test_set_observation_unit_overrides_detection_and_is_saved(tmp_path):
    tissue = make_tissue(SQUARE)
    nc.pp.set_observation_unit(tissue, "cells")
    nc.write(tissue, tmp_path / "tissue.h5ad")
    reopened = nc.read(tmp_path / "tissue.h5ad")
    assert not nc.pp.detect_observation_unit(reopened).is_mixture
    nc.pp.set_observation_unit(reopened, None)
    assert nc.pp.detect_observation_unit(reopened).is_mixture
    with pytest.raises(nc.CosmosError, match="'pixels'"):
        nc.pp.set_observation_unit(tissue, "pixels")
