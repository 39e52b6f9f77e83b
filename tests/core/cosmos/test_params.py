import numpy as np
import pytest

from napari_cosmos import CosmosError, CosmosParams


def test_paper_preset_has_published_values():
    paper = CosmosParams.from_preset("paper")
    assert (paper.n_neighbors, paper.width, paper.n_models, paper.n_components) == (10, 50, 1, 0)
    assert (paper.learning_rate, paper.alpha) == (0.001, 0.01)
    assert (paper.wnn_epoch, paper.max_epochs, paper.min_epochs) == (500, 1000, 200)
    assert (paper.patience_before_wnn, paper.patience_after_wnn) == (10, 30)
    assert (paper.clustering, paper.leiden_neighbors, paper.wnn_neighbors) == ("leiden", 50, 20)


def test_from_preset_applies_overrides_as_builtin_types():
    params = CosmosParams.from_preset("paper", width=np.int64(8), alpha=0)
    assert (params.width, type(params.width), params.alpha) == (8, int, 0.0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_domains": 0}, "n_domains must be an integer from 1 to 200, not 0"),
        ({"n_domains": 2.5}, "n_domains must be an integer .* not 2.5"),
        ({"alpha": float("nan")}, "alpha must be a number .* not nan"),
        ({"seed": None}, "seed must be .* not None"),
        ({"clustering": "louvain"}, "one of mixture, kmeans, leiden, not 'louvain'"),
        ({"n_domains": 3, "resolution": 1}, "n_domains=3 or resolution=1.0, not both"),
        ({"epochs": 3}, "no setting 'epochs'.*max_epochs"),
        ({"preset": "fast"}, "preset must be one of default, paper.* not 'fast'"),
    ],
)
def test_from_preset_rejects_invalid_setting(settings, message):
    with pytest.raises(CosmosError, match=message):
        CosmosParams.from_preset(**settings)
