from copy import deepcopy

import pytest
from hypothesis import settings
from npe2 import PluginManifest
from support import FAST_SETTINGS

import napari_cosmos as nc
from napari_cosmos.operations.operation import get_operation

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def disable_napari_config(monkeypatch):
    """Keep windows of subprocesses from saving their size in the developer's settings."""
    monkeypatch.setenv("NAPARI_CONFIG", "")


@pytest.fixture
def plugin(npe2pm):
    """Register the plugin, because napari's fixtures hide installed plugins."""
    npe2pm.register(PluginManifest.from_distribution("napari-cosmos"))


def build_tissue():
    return nc.datasets.synthetic_tissue(400, n_genes=60, n_proteins=16, image=False)


@pytest.fixture
def tissue():
    return build_tissue()


@pytest.fixture(scope="session")
def cosmos_update():
    return get_operation(nc.tl.cosmos).compute(build_tissue(), n_domains=5, **FAST_SETTINGS)


@pytest.fixture
def trained(tissue, cosmos_update):
    deepcopy(cosmos_update).commit(tissue)
    return tissue


@pytest.fixture
def reference():
    return nc.datasets.synthetic_reference(600, n_genes=90)


@pytest.fixture
def reference_file(reference, tmp_path):
    reference.write_h5ad(tmp_path / "atlas.h5ad")
    return tmp_path / "atlas.h5ad"


@pytest.fixture
def projected(tissue, reference):
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    return tissue


@pytest.fixture
def files(tissue, tmp_path):
    """Write rna.h5ad with coordinates, and protein.h5ad without them in reverse row order."""
    paths = [tmp_path / "rna.h5ad", tmp_path / "protein.h5ad"]
    tissue["rna"].write_h5ad(paths[0])
    tissue["protein"][::-1].copy().write_h5ad(paths[1])
    return paths
