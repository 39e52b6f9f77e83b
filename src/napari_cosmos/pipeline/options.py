"""The pipeline's options. Each is a command-line option and a sample sheet column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError
from ..core.settings import PRESET_HELP, Params, Setting
from ..core.stabmap.params import StabMapParams

INPUTS_HELP = "assays, tables, images or a vendor's directory"
ROLES = "feature, control, stain, label, annotation, in_tissue, identifier, x or y"
OBSERVATION_UNITS = ("cells", "spots", "bins")
METAVARS = {int: "N", float: "X", str: "NAME"}


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    metavar: str | None = None
    """If it contains "=", the option takes NAME=VALUE pairs."""
    kind: type = str
    choices: tuple[str, ...] = ()
    is_list: bool = False
    required: bool = False
    keyword: str = ""
    """The API's parameter name, if it differs from `name`."""
    is_input: bool = False
    """Its values are input paths, which a batch resolves relative to the sheet and hashes."""
    is_output: bool = False
    """Its value is an output path, which a batch resolves in the output directory and hashes."""
    setting: Setting | None = None

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def key(self) -> str:
        return self.keyword or self.name

    @property
    def is_mapping(self) -> bool:
        return "=" in (self.metavar or "")

    @property
    def repeatable(self) -> bool:
        return self.is_list or self.is_mapping

    def parse_value(self, supplied: Any) -> Any:
        if not self.is_mapping:
            return supplied
        mapping = {}
        for pair in supplied:
            try:
                name, value = pair.rsplit("=", 1)
                mapping[name] = self.kind(value)
            except ValueError:
                raise CosmosError(f"{self.flag} takes {self.metavar}, not {pair!r}.") from None
        return mapping


def collect_keywords(options: Iterable[Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the supplied `options` to the API's keyword arguments."""
    return {o.key: o.parse_value(values[o.name]) for o in options if o.name in values}


def _build_method_options(params: type[Params], kinds: str) -> tuple[Option, ...]:
    return (
        Option("preset", PRESET_HELP, choices=tuple(params.get_presets())),
        Option("modality", "use this modality", "NAME", is_list=True, keyword="modalities"),
        Option("prepare", f"prepare a modality as {kinds}", "NAME=KIND", keyword="preparation"),
        *(_build_setting_option(name, setting) for name, setting in params.get_settings().items()),
    )


def _build_setting_option(name: str, setting: Setting) -> Option:
    text = setting.help + ("" if setting.default is None else f" Default: {setting.default}.")
    metavar = None if setting.choices else METAVARS.get(setting.kind)
    return Option(name, text, metavar, setting.kind, setting.choices, setting=setting)


FILES = Option("files", INPUTS_HELP, "FILE", is_list=True, required=True, is_input=True)
FILTERS = (
    Option("max_counts", "exclude cells with a higher total in a modality", "NAME=X", float),
    Option("max_features", "exclude cells with more features in a modality", "NAME=X", float),
    Option("max_mitochondrial_fraction", "exclude cells above it, from 0 to 1", "X", float),
    Option("max_control_fraction", "the same for control probes or isotypes", "NAME=X", float),
    Option("min_area", "exclude smaller cells, in the vendor's unit", "X", float),
    Option("max_area", "exclude larger cells", "X", float),
)
READING = (
    FILES,
    Option("section", 'the column of section names; "" for one section', "COLUMN"),
    Option("sections", "group the files into sections by directory or name", kind=bool),
    Option("read_as", "a bin such as 16um, a coordinate system, or a table's rows", "FILE=MODE"),
    Option("matrix", "use a modality's layer, raw or obsm/KEY instead of X", "NAME=LAYER"),
    Option("role", f"a column's role: {ROLES}", "COLUMN=ROLE", keyword="roles"),
    Option("min_depth", "exclude cells with a lower total in a modality", "NAME=X", float),
    Option("min_features", "exclude cells with fewer features in a modality", "NAME=X", float),
    *FILTERS,
    Option("pair_by", "how cells are matched", choices=("name", "position")),
    Option("max_distance", "the maximum distance for pairing by position", "X", float),
    Option("microns_per_unit", "the unit of the coordinates", "X", float),
    Option("morphology", "add the image's stain as a modality", kind=bool),
    Option("mask", "a label mask, to measure the one image that is given", "MASK", is_input=True),
    Option("outlines", "cell outlines, as GeoJSON or a label mask", "FILE", is_input=True),
    Option("intensities", "add the cells' mean channel intensities as a modality", kind=bool),
    Option("min_cells", "exclude a modality's features detected in fewer cells", "NAME=N", int),
    Option("section_table", "conditions and covariates by section", "TABLE", is_input=True),
    Option("covariate", "a value for every cell, such as condition=treated", "COLUMN=VALUE"),
    Option("observations", "what the rows are, if not as detected", choices=OBSERVATION_UNITS),
)

OUTPUT = Option("output", ".h5mu, .h5ad, .zarr or .csv", "OUT", required=True, is_output=True)
OVERWRITE = Option(
    "overwrite", "replace OUT even if it is an input, edited or another program's", kind=bool
)
THREADS = Option("threads", "threads to compute with; the last digits depend on it", "N", int)
RUNNING = (OUTPUT, OVERWRITE, THREADS)

COSMOS = (
    Option("model", "apply a saved model or result, instead of training", "MODEL", is_input=True),
    Option("save_model", "save the trained model too, as .cosmos", "MODEL", is_output=True),
    Option("annotations", "guide the domains by a GeoJSON or CSV file", "FILE", is_input=True),
    *_build_method_options(CosmosParams, "rna, protein, peaks, normalized or reduced"),
)
# Applying a model draws no random numbers, so a seed has no effect and is allowed.
ALLOWED_WITH_MODEL = ("model", "save_model", "device", "correct_sections", "seed")

REFERENCE_HELP = f"{INPUTS_HELP}. Files of the same cells are one dataset"
REFERENCE = Option("reference", REFERENCE_HELP, "REF", is_list=True, required=True, is_input=True)
STABMAP = (
    REFERENCE,
    Option("label", "the references' labels to transfer", "COLUMN"),
    Option("impute", "add it to OUT, imputed", "FEATURE", is_list=True),
    Option("weight", "a reference's weight", "NAME=X", float, keyword="weights"),
    Option("aliases", "two columns of names for one feature", "TABLE", is_input=True),
    Option("batch", "batches for Harmony to correct", "COLUMN"),
    Option("check", "hide and impute shared features", kind=bool),
    *_build_method_options(
        StabMapParams, "rna, protein or peaks, the same after normalized_, or reduced"
    ),
)

SHARED_WITH_STABMAP = ("weight", "aliases", "modality", "prepare")
DECONVOLUTION = (
    REFERENCE,
    Option("label", "the references' cell types", "COLUMN", required=True),
    Option("any_reference", "do not refuse a reference that seems unrelated", kind=bool),
    *(option for option in STABMAP if option.name in SHARED_WITH_STABMAP),
    *(option for option in COSMOS if option.name == "device"),
)

# Each group goes to one API call. Batch records store these keys.
METHODS = {"cosmos": COSMOS, "stabmap": STABMAP, "deconvolve": DECONVOLUTION}
OPTION_GROUPS = {"reading": READING, "running": RUNNING, **METHODS}
METHOD_PARAMS: dict[str, type[Params]] = {"cosmos": CosmosParams, "stabmap": StabMapParams}
