import pytest
from support import DATA, compute_ari, list_case_files, needs_data, read_case_truth

import napari_cosmos as nc

pytestmark = needs_data


@pytest.mark.slow
def test_p22_brain_reaches_an_ari_of_0_52():
    nc.tl.cosmos(tissue := nc.read(*list_case_files("p22_brain")), n_domains=9)
    assert compute_ari(read_case_truth("p22_brain"), tissue.obs["cosmos_domain"]) >= 0.52


@pytest.mark.slow
def test_cosmos_recovers_layers_of_low_depth_visium():
    tissue = nc.read(DATA / "tissue" / "dlpfc_151675")
    nc.tl.cosmos(tissue)
    assert 4 <= tissue.obs["cosmos_domain"].nunique() <= 8
    assert compute_ari(tissue.obs["layer"].dropna(), tissue.obs["cosmos_domain"]) > 0.4


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_weights_favor_the_unshuffled_modality(preset):
    tissue = nc.read(*list_case_files("visual_cortex"))
    nc.tl.cosmos(tissue, n_domains=6, preset=preset)
    weight = tissue.obs["cosmos_weight_omics1"].groupby(read_case_truth("visual_cortex")).mean()
    assert weight["L4"] < 0.5 < weight["L6"]
