from . import datasets as datasets
from . import histology as histology
from . import io as io
from . import metrics as metrics
from . import pl as pl
from . import pp as pp
from . import tl as tl
from .core.cosmos.params import CosmosParams as CosmosParams
from .core.errors import CosmosError as CosmosError
from .core.errors import CosmosWarning as CosmosWarning
from .core.stabmap.params import StabMapParams as StabMapParams
from .data.tissue import coordinates as coordinates
from .io import read as read
from .io import read_sections as read_sections
from .io import write as write
from .pipeline.batch.execution import batch as batch
from .pipeline.cohort import read_cohort as read_cohort
from .pp.sections import set_sections as set_sections
from .widgets.viewer import view as view

__version__: str
