import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import anndata
import mudata


@contextmanager
def override_mudata_settings() -> Iterator[None]:
    """Stop mudata from pulling columns, and suppress warnings that are handled elsewhere."""
    with (
        mudata.settings.override(pull_on_update=False),
        # anndata 0.10 and R's readers refuse the nullable-string-array encoding.
        anndata.settings.override(allow_write_nullable_strings=False),
        warnings.catch_warnings(),
    ):
        # A gene and its antibody may share a name, and repeated cell names get our own error.
        warnings.filterwarnings("ignore", message=".*(not unique|[Dd]uplicate|Cannot join columns)")
        warnings.filterwarnings("ignore", category=anndata.OldFormatWarning)
        for category in (DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category)
        yield
