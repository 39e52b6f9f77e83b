"""Guided domains from the command line."""

import napari_cosmos as nc
from napari_cosmos.cli import main


def test_run_command_follows_annotations(tissue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nc.write(tissue, "tissue.h5mu")
    order = nc.coordinates(tissue)[:, 0].argsort()
    cells = {"West": tissue.obs_names[order[:8]], "East": tissue.obs_names[order[-8:]]}
    rows = [f"{cell},{name}" for name, names in cells.items() for cell in names]
    (tmp_path / "strokes.csv").write_text("\n".join(["Barcode,Annotation", *rows]))
    arguments = "run tissue.h5mu --annotations strokes.csv --preset averaging -o out.h5mu"
    assert main(arguments.split()) == 0
    domains = nc.read("out.h5mu").obs["cosmos_domain"]
    assert set(domains) == set(cells)
    assert set(domains[cells["West"]]) == {"West"}
