"""Parsing and validation of sample sheets. No cluster starts here."""

import pandas as pd
import pytest

import napari_cosmos as nc
from napari_cosmos.cli import build_parser, commands, main
from napari_cosmos.pipeline.batch.rows import build_run_config
from napari_cosmos.pipeline.batch.sheet import parse_column, read_rows


@pytest.fixture(autouse=True)
def create_inputs(tmp_path):
    for name in ("rna.h5ad", "my adt.h5ad", "atlas.h5ad"):
        (tmp_path / name).touch()


def write_sheet(tmp_path, text):
    (tmp_path / "samples.csv").write_bytes(text.encode())
    return tmp_path / "samples.csv"


def build_configs(tmp_path, text):
    return [
        build_run_config(row, tmp_path / "out", 1) for row in read_rows(write_sheet(tmp_path, text))
    ]


@pytest.mark.parametrize(
    "text",
    [
        "sample,files,seed,alpha,spatial_inputs\n007,rna.h5ad;my adt.h5ad,3,0.25,false",
        '\ufeffSample ID;Files;Seeds;ALPHA;Spatial inputs\r\n007;"rna.h5ad; my adt.h5ad";3;0,25;No',
        "Samples, May\n\nname\tfile 1\tfile 2\t--seed\talpha\tspatial-inputs\t# age\tRemarks\n"
        "007\trna.h5ad\t.\\my adt.h5ad\t3.0\t2.5e-1\t0\t12\tok\n\t\t\n# 008\trna.h5ad\n",
        '"","sample","input","seed","alpha","spatial_inputs","root","n_neighbours"\n'
        '"1","007","rna.h5ad|my adt.h5ad",3,.25,FALSE,NA,n/a\n',
        "sample,files,seed,alpha,spatial_inputs,width,root,label,batch\n"
        '007,"rna.h5ad\nmy adt.h5ad",3,0.25,n\n',
    ],
)
def test_sheet_accepts_format_variants(text, tmp_path):
    (config,) = build_configs(tmp_path, text)
    assert config.groups == {
        "reading": {"files": [str(tmp_path / "rna.h5ad"), str(tmp_path / "my adt.h5ad")]},
        "running": {"output": str(tmp_path / "out" / "007.h5mu"), "threads": 1},
        "cosmos": {"seed": 3, "alpha": 0.25, "spatial_inputs": False},
    }


@pytest.mark.parametrize(
    "text",
    [
        "sample,files,seed,reference,label\na,rna.h5ad;my adt.h5ad\nb,rna.h5ad;my adt.h5ad",
        "sample,files,# age; sex\na,rna.h5ad;my adt.h5ad,12; f\nb,rna.h5ad;my adt.h5ad,9; m",
    ],
)
def test_read_rows_does_not_take_list_separator_as_delimiter(text, tmp_path):
    rows = read_rows(write_sheet(tmp_path, text))
    assert [row.get_text("files") for row in rows] == ["rna.h5ad;my adt.h5ad"] * 2


@pytest.mark.parametrize("command", ["run", "project"])
def test_parse_column_accepts_every_command_option(command):
    parser = build_parser()._subparsers._group_actions[0].choices[command]
    names = {action.dest for action in parser._actions} - {"help", "overwrite"}
    assert {"files", "seed", "n_components", "min_depth"} < names
    assert {parse_column(name).name for name in names} == names


def test_build_run_config_matches_command_line(tmp_path, monkeypatch):
    configs = []
    monkeypatch.setattr(commands, "run_pipeline", lambda config, _: configs.append(config))
    flags = "--weight atlas=0.5 --impute A --impute B --min-depth rna=9 --no-ridge --threads 2"
    paths = [tmp_path / "rna.h5ad", "--reference", tmp_path / "atlas.h5ad"]
    main(["project", *map(str, paths), *flags.split(), "-o", str(tmp_path / "out" / "a.csv")])
    assert configs == build_configs(
        tmp_path,
        "sample,method,files,reference,weights,impute,min_depth,ridge,threads,output,n_domains\n"
        "a,StabMap,rna.h5ad,atlas.h5ad,atlas = 0.5,A;B,rna=9,no,2,a.csv,7",
    )


def test_build_run_config_routes_settings_by_method(tmp_path):
    both, cosmos_only = build_configs(
        tmp_path,
        "sample,files,reference,stabmap_seed,seed,preset,cosmos_n_neighbors,n_neighbors,method\n"
        "a,rna.h5ad,atlas.h5ad,5,2,Paper,8\nb,rna.h5ad,atlas.h5ad,5,2,,,9,cosmos",
    )
    assert both.groups["cosmos"] == {"seed": 2, "preset": "paper", "n_neighbors": 8}
    references = [str(tmp_path / "atlas.h5ad")]
    assert both.groups["stabmap"] == {"seed": 5, "preset": "paper", "reference": references}
    assert cosmos_only.groups["cosmos"] == {"seed": 2, "n_neighbors": 9}
    assert "stabmap" not in cosmos_only.groups


def test_batch_reports_error_for_each_invalid_row(tmp_path, capsys):
    causes = {
        "lost,gone.h5ad": "gone.h5ad does not exist",
        "empty,": "column files is empty",
        "half,rna.h5ad,1.5": "n_domains must be an integer, not '1.5'",
        "many,rna.h5ad,999": "from 1 to 200",
        "which,rna.h5ad,,10,atlas.h5ad": "cosmos_n_neighbors or stabmap_n_neighbors",
        "alone,rna.h5ad,,,,cell_type": "label, which is for StabMap, but no reference",
        "bare,rna.h5ad,,,,,stabmap": "column reference is empty",
        "other,rna.h5ad,,,,,umap": "cosmos, stabmap, both or deconvolve",
        "text,rna.h5ad,,,,,,a.txt": "ending in .h5mu, .h5ad, .zarr or .csv",
    }
    header = "sample,files,n_domains,n_neighbors,reference,label,method,output"
    sheet = write_sheet(tmp_path, "\n".join([header, *causes]))
    assert main(["batch", str(sheet), "-o", str(tmp_path / "out")]) == 1
    assert "9 of 9 samples failed: lost, empty, half" in capsys.readouterr().err
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    for message, cause in zip(summary["message"], causes.values(), strict=True):
        assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sample,files,n_domians\na,rna.h5ad,3", "'n_domians'; rename it to n_domains"),
        ("sample,files,seed,Seed\na,rna.h5ad,1,2", "gives seed more than once"),
        ("sample,seed\na,1", "no heading for files"),
        ("", "no heading for sample and files"),
        ("sample,files\n,\n", "no samples below it"),
        ("sample,files\na,rna.h5ad,my adt.h5ad", "Row 2 .* 'my adt.h5ad' under no heading"),
        ("sample,files\n,rna.h5ad", "Row 2 of samples.csv has no sample name"),
        ("sample,files\na,rna.h5ad\n\na,rna.h5ad", "Row 4 .* 'a', which duplicates row 2"),
        ("sample,files\nLiver,rna.h5ad\nliver,rna.h5ad", "more than their case"),
        ("sample,files,output\na,rna.h5ad\nb,rna.h5ad,A.h5mu", "'A.h5mu', which duplicates row 2"),
        ("sample,files,output\na,rna.h5ad,Summary.csv", "which duplicates the summary"),
        ("sample,files,output\na,rna.h5ad,../a.csv", "not a portable file name"),
        *(
            (f"sample,files\n{n},rna.h5ad", "not a portable file name")
            for n in ("../a", "=1+1", "aux")
        ),
        ("sample,files,output\na,rna.h5ad,atlas.h5ad\nb,atlas.h5ad", "would replace the input"),
        ("sample,files\na,rna.h5ad\nb,a.h5mu", "a.h5mu would replace the input"),
        ("sample,files,output\na,rna.h5ad,samples.csv", "would replace the input"),
        ("sample,files\na,.", "is an input; choose another output directory"),
    ],
)
def test_batch_rejects_invalid_sheet_before_writing(text, cause, tmp_path):
    sheet = write_sheet(tmp_path, text)
    before = set(tmp_path.iterdir())
    with pytest.raises(nc.CosmosError, match=cause):
        nc.batch(sheet, tmp_path)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 0}, "workers must be .* not 0"),
        ({"threads": -1}, "threads must be .* not -1"),
        ({"workers": 2, "scheduler": "unused"}, "workers=2 or scheduler, not both"),
    ],
)
def test_batch_rejects_invalid_options(options, cause, tmp_path):
    with pytest.raises(nc.CosmosError, match=cause):
        nc.batch(write_sheet(tmp_path, "sample,files\na,rna.h5ad"), tmp_path / "out", **options)
