import pytest

import napari_cosmos as nc
from napari_cosmos.data.tissue import get_gene_symbols

IDS = [f"ENSG{number:011}" for number in range(60)]
TABLES = {
    "features.tsv": f"{IDS[0]}\tMBP\tGene Expression\n{IDS[2]}\tPCP4\tGene Expression\n",
    "biomart.csv": f"Gene name,Gene stable ID\nMBP,{IDS[0]}.7\nPCP4,{IDS[2]}\n,{IDS[1]}\n",
    "r.txt": f"id\ttype\tsymbol\n1\t{IDS[0]}\tx\tMBP\n2\t{IDS[1]}\tx\tNA\n3\t{IDS[2]}\tx\tPCP4\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_with_gene_symbols_keeps_names_results_and_the_input(trained, tmp_path, name):
    trained["rna"].var_names = [f"{each}.3" for each in IDS]
    (tmp_path / name).write_text(TABLES[name])
    annotated = nc.io.with_gene_symbols(trained, tmp_path / name)
    assert "gene_symbol" not in trained["rna"].var
    nc.write(annotated, tmp_path / "result.h5mu")
    for tissue in (annotated, nc.read(tmp_path / "result.h5mu")):
        assert list(tissue.mod) == ["rna", "protein"]
        assert list(get_gene_symbols(tissue["rna"].var)[:3]) == ["MBP", f"{IDS[1]}.3", "PCP4"]
        assert list(tissue["rna"].var_names) == list(trained["rna"].var_names)
        assert list(tissue.obs["cosmos_domain"]) == list(trained.obs["cosmos_domain"])


def test_with_gene_symbols_rejects_a_table_of_other_ids(tissue):
    tissue["rna"].var_names = IDS
    with pytest.raises(nc.CosmosError, match="table has 1 Ensembl"):
        nc.io.with_gene_symbols(tissue, {"ENSMUSG00000041607": "Mbp"})
