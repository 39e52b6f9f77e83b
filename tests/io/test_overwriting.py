"""The rule for replacing a file, for every writer."""

import anndata
import numpy as np
import pandas as pd
import pytest
from napari.layers import Layer
from PIL import Image
from support import FAST_SETTINGS, build_coordinate_image

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.io.output_file import OutputFile
from napari_cosmos.layers.call_history import CallHistory, write_script
from napari_cosmos.layers.hooks import write_layers
from napari_cosmos.layers.points import build_layer_data

TRIANGLE = [(0, 0), (900, 0), (900, 900)]
WRITERS = {
    "result.h5mu": nc.write,
    "result.h5ad": nc.write,
    "result.csv": nc.write,
    "model.cosmos": nc.tl.save_model,
    "regions.geojson": nc.io.write_regions,
    "table.csv": lambda tissue, path, **kwargs: nc.io.write_table(tissue.obs, path, **kwargs),
    "map.png": lambda tissue, path, **kwargs: nc.pl.save(
        nc.pl.spatial(tissue), path, dpi=20, **kwargs
    ),
    "script.py": lambda tissue, path, **kwargs: write_script(
        CallHistory.from_tissue(tissue, None), tissue, path, **kwargs
    ),
}
EDITS = {
    "edited labels": lambda tissue: nc.tl.rename_domains(tissue, {"1": "Cortex"}),
    "regions": lambda tissue: nc.tl.add_region(tissue, "lesion", TRIANGLE),
    "kept runs": lambda tissue: nc.tl.keep_run(tissue, "first"),
    "added columns": lambda tissue: tissue.obs.insert(0, "note", "checked"),
    "aligned images": lambda tissue: nc.histology.add_image(
        tissue, build_coordinate_image(), matrix=np.eye(3)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_writer_replaces_only_own_unchanged_output(trained, tmp_path, name):
    nc.tl.add_region(trained, "lesion", TRIANGLE)
    write, path = WRITERS[name], tmp_path / name
    path.write_bytes(b"another sample")
    with pytest.raises(nc.CosmosError, match=f"{name} exists and is not a recorded output"):
        write(trained, path)
    assert path.read_bytes() == b"another sample"

    write(trained, path, overwrite=True)
    write(trained.copy(), path)
    path.write_bytes(changed := path.read_bytes() + b"\n")
    with pytest.raises(nc.CosmosError, match=f"{name} has changed"):
        write(trained, path)
    assert path.read_bytes() == changed


@pytest.mark.parametrize("kind", EDITS)
def test_write_keeps_edits_that_new_content_lacks(trained, tmp_path, kind):
    first, second, path = trained.copy(), trained.copy(), tmp_path / "result.h5mu"
    EDITS[kind](first)
    nc.write(first, path)
    with pytest.raises(nc.CosmosError, match=f"holds {kind} that would be lost"):
        nc.write(second, path)
    EDITS[kind](second)  # as a script does on its second run
    nc.write(second, path)


@pytest.mark.parametrize("name", ["result.csv", "result.h5ad", "model.cosmos"])
def test_writer_keeps_named_domains(trained, tmp_path, name):
    named = trained.copy()
    nc.tl.rename_domains(named, {"1": "Cortex"})
    WRITERS[name](named, tmp_path / name)
    with pytest.raises(nc.CosmosError, match="holds edited labels"):
        WRITERS[name](trained, tmp_path / name)


def test_write_replaces_earlier_save_of_same_tissue(trained, tmp_path):
    for name in ("Cortex", "Medulla"):
        nc.tl.rename_domains(trained, {trained.obs["cosmos_domain"].iloc[0]: name})
        nc.write(trained, tmp_path / "result.h5mu")
    assert nc.read(tmp_path / "result.h5mu").obs["cosmos_domain"].iloc[0] == "Medulla"


def test_write_keeps_result_that_was_opened_and_saved_again(trained, tmp_path):
    nc.write(trained, path := tmp_path / "result.h5mu")
    opened = nc.read(path)
    opened.obs.loc[opened.obs_names[:5], "cosmos_domain"] = "2"
    nc.write(opened, path, overwrite=True)
    with pytest.raises(nc.CosmosError, match="holds manual changes"):
        nc.write(trained, path)


def test_write_replaces_empty_file(tissue, tmp_path):
    (path := tmp_path / "temporary.csv").touch()
    nc.write(tissue, path)
    assert len(pd.read_csv(path)) == tissue.n_obs


def test_figure_save_keeps_input_image(files, tmp_path):
    Image.fromarray(build_coordinate_image()).save(path := tmp_path / "he.png")
    tissue = nc.read(*files)
    nc.histology.add_image(tissue, path, matrix=np.eye(3))
    with pytest.raises(nc.CosmosError, match=r"he\.png exists"):
        nc.pl.save(nc.pl.spatial(tissue, "region"), path)
    np.testing.assert_array_equal(Image.open(path), build_coordinate_image())


def test_output_file_checks_again_before_replacing(tmp_path):
    output = OutputFile(path := tmp_path / "table.csv", [".csv"], overwrite=False)
    path.write_text("written during the job")
    with (
        pytest.raises(nc.CosmosError, match=r"^table\.csv exists"),
        output.replace_atomically() as temporary_path,
    ):
        temporary_path.write_text("result")
    assert path.read_text() == "written during the job"


def test_napari_hook_keeps_other_file(tissue, files):
    layer = Layer.create(*build_layer_data(tissue)[-1])
    with pytest.raises(OSError, match=r"rna\.h5ad exists"):
        write_layers(str(files[0]), [layer.as_layer_data_tuple()])
    assert anndata.read_h5ad(files[0]).n_vars == tissue["rna"].n_vars


def test_run_command_refuses_edited_result_before_training(files, tmp_path, monkeypatch, capsys):
    path = tmp_path / "result.h5ad"
    command = ["run", str(files[0]), "--n-domains", "3", "-o", str(path)]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in FAST_SETTINGS.items()]
    assert [main(command), main(command)] == [0, 0]
    edited = anndata.read_h5ad(path)
    edited.obs["note"] = "checked"
    edited.write_h5ad(path)
    with monkeypatch.context() as patched:
        patched.setattr(nc.tl, "cosmos", lambda *_, **__: pytest.fail("trained"))
        assert main(command) == 1
    assert "result.h5ad has changed" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert "note" not in anndata.read_h5ad(path).obs


def test_write_regions_keeps_regions_that_tissue_lacks(tissue, tmp_path):
    other = tissue.copy()
    nc.tl.add_region(tissue, "lesion", TRIANGLE)
    nc.tl.add_region(other, "margin", TRIANGLE)
    nc.io.write_regions(tissue, tmp_path / "regions.geojson")
    with pytest.raises(nc.CosmosError, match="holds regions that would be lost"):
        nc.io.write_regions(other, tmp_path / "regions.geojson")


def test_report_command_replaces_only_own_output(tissue, tmp_path, capsys):
    nc.tl.add_region(tissue, "lesion", TRIANGLE)
    nc.write(tissue, tmp_path / "result.h5mu")
    (page := tmp_path / "index.html").write_text("my page")
    command = ["report", str(tmp_path / "result.h5mu"), "-o", str(page)]
    assert (main(command), page.read_text()) == (1, "my page")
    assert "index.html exists" in capsys.readouterr().err
    assert [main([*command, "--overwrite"]), main(command)] == [0, 0]


def test_demo_command_refuses_other_file_before_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_cosmos.cli.commands.has_display", lambda: False)
    monkeypatch.setattr(nc.tl, "cosmos", lambda *_: pytest.fail("trained"))
    (tmp_path / "cosmos-demo.png").write_text("mine")
    assert main(["demo"]) == 1
