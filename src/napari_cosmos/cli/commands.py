"""Each command's arguments, and the function that passes them to the API."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import napari_cosmos as nc

from ..core.errors import CosmosError
from ..pipeline.execution import describe_cosmos, read_tissue, run_pipeline
from ..pipeline.options import (
    FILES,
    OPTION_GROUPS,
    OUTPUT,
    OVERWRITE,
    READING,
    RUNNING,
    Option,
    collect_keywords,
)
from ..pipeline.run_config import RunConfig
from ..widgets.viewer import has_display, view_layers

DEMO_OUTPUTS = ("cosmos-demo.h5mu", "cosmos-demo.png")
COMMON_SETTINGS = ("n_domains", "resolution", "root", "seed", "device", "strictness", "harmony")
METHOD_COMMANDS = {
    "run": ("cosmos", "find domains, weights and pseudotime, with no display"),
    "project": ("stabmap", "project references with StabMap, with no display"),
    "deconvolve": ("deconvolve", "estimate each spot's cell-type fractions, with no display"),
}
ORGANISM_HELP = "of the Enrichr library: human (the default), mouse, fly, fish, worm or yeast"
SHEET_HELP = (
    "a table with the columns sample and files, and any option of run, project and deconvolve, "
    "such as seed, n_domains, reference and label. Separate several values in a cell with ;"
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="napari-cosmos", description=nc.__doc__)
    parser.add_argument("--version", action="version", version=nc.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, function: Callable[..., None], text: str) -> argparse.ArgumentParser:
        (command := commands.add_parser(name, help=text)).set_defaults(command=function)
        return command

    demo = add_command("demo", _run_demo, "open a synthetic tissue; with no display, run on it")
    demo.add_argument("--overwrite", action="store_true", help="replace edited demo files too")

    add_reading_options(add_command("view", _run_viewer, "open one section's files in napari"))

    for name, (method, text) in METHOD_COMMANDS.items():
        command = add_command(name, partial(_run_method, method), text)
        advanced = [o for o in OPTION_GROUPS[method] if o.setting and o.name not in COMMON_SETTINGS]
        add_reading_options(command)
        add_options(command, (o for o in (*RUNNING, *OPTION_GROUPS[method]) if o not in advanced))
        group = command.add_argument_group("advanced settings, which override the preset")
        add_options(group, advanced)

    add = add_command("batch", _run_batch, "run a job for each row of a sample sheet").add_argument
    add("sheet", metavar="SHEET", help=SHEET_HELP)
    add("-o", "--output", required=True, metavar="DIR", help="for the results and summary.csv")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, instead of a local cluster")
    add("--workers", type=int, metavar="N", help="local workers. Default: by cores and memory.")
    add("--threads", type=int, default=1, metavar="N", help="threads for each job. Default: 1.")
    add("--overwrite", action="store_true", help="replace edited results and other files too")

    add = add_command("report", _write_report, "write a result as one web page").add_argument
    add("result", metavar="RESULT", help="a saved .h5mu or .h5ad")
    add("-o", "--output", required=True, metavar="OUT", help=".html")
    add("--gene-sets", metavar="GMT", help="a file, or an Enrichr library's name")
    add("--condition", metavar="COLUMN", help="compare its two conditions")
    add("--sample", metavar="COLUMN", help="the replicates. Default: the sections.")
    add("--ligand-receptor-pairs", metavar="TABLE", help="with the columns ligand and receptor")
    add("--overwrite", action="store_true", help=OVERWRITE.help)
    add("--organism", default="human", help=ORGANISM_HELP)
    return parser


def add_reading_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(FILES.name, nargs="+", metavar=FILES.metavar, help=FILES.help)
    add_options(command.add_argument_group("reading"), (o for o in READING if o is not FILES))


def add_options(group: argparse._ActionsContainer, options: Iterable[Option]) -> None:
    """Add `options` without argparse defaults, so that the API's defaults apply."""
    for option in options:
        kwargs: dict[str, Any]
        if option.kind is bool:
            kwargs = {"action": argparse.BooleanOptionalAction if option.setting else "store_true"}
        else:
            kwargs = {
                "action": "append" if option.repeatable else "store",
                "type": str if option.is_mapping else option.kind,
                "choices": option.choices or None,
                "metavar": option.metavar,
            }
        group.add_argument(
            *(["-o", option.flag] if option is OUTPUT else [option.flag]),
            default=argparse.SUPPRESS,
            required=option.required,
            help=f"{option.help}; repeatable" if option.repeatable else option.help,
            **kwargs,
        )


def _run_demo(overwrite: bool) -> None:
    if has_display():
        from ..layers.hooks import make_synthetic_sample

        view_layers(make_synthetic_sample())
        return
    from ..io.output_file import OutputFile

    for name in DEMO_OUTPUTS:  # validate before training
        OutputFile(name, (".h5mu", ".png"), overwrite=overwrite)
    print("There is no display, so COSMOS runs on the synthetic tissue without a window.")
    tissue = nc.datasets.synthetic_tissue()
    nc.tl.cosmos(tissue)
    nc.write(tissue, DEMO_OUTPUTS[0], overwrite=overwrite)
    nc.pl.save(nc.pl.spatial(tissue), DEMO_OUTPUTS[1], dpi=130, overwrite=overwrite)
    print(*describe_cosmos(tissue), f"Wrote {' and '.join(DEMO_OUTPUTS)}", sep="\n")


def _run_viewer(**options: Any) -> None:
    nc.view(read_tissue(**collect_keywords(READING, options)))


def _run_method(method: str, /, **options: Any) -> None:
    supplied = dict.fromkeys(("reading", "running", method), options)
    run_pipeline(RunConfig.from_options(supplied), print)


def _run_batch(**options: Any) -> None:
    summary = nc.batch(**options)
    if failed := list(summary.index[summary["status"] == "failed"]):
        raise CosmosError(f"{len(failed)} of {len(summary)} samples failed: {', '.join(failed)}.")


def _write_report(result: str, output: str, **options: Any) -> None:
    nc.pl.report(nc.read(result), output, title=Path(result).stem, **options)
    print(f"Wrote {output}")
