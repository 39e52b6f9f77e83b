"""The decorator that turns one function into the API, the command line's step and the panel's."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Protocol, overload

from anndata import AnnData
from mudata import MuData
from tqdm import tqdm

from ..core.errors import CosmosError
from ..core.progress import Progress, has_progress_callback, progress_callback
from ..data.anndata_adapter import accept_anndata

BAR_FORMAT = "{desc:<32}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class ResultUpdate(ABC):
    """An operation's results, which have not changed the tissue yet."""

    @abstractmethod
    def commit(self, tissue: MuData) -> None:
        """Write the results, matching cells by name."""


@dataclass(frozen=True)
class FunctionUpdate(ResultUpdate):
    """An update that calls `function` on commit."""

    function: Callable[[MuData], object]

    def commit(self, tissue: MuData) -> None:
        self.function(tissue)


@dataclass(frozen=True)
class Operation:
    """The computation that a panel runs in a worker, and the keys that it reads."""

    compute: Callable[..., Any]
    reads: Sequence[str]

    def get_read_keys(self, *args: Any, **kwargs: Any) -> list[str]:
        arguments = inspect.signature(self.compute).bind(*args, **kwargs)
        arguments.apply_defaults()
        return [key.format_map(arguments.arguments) for key in self.reads]


class _Decorator(Protocol):
    @overload
    def __call__[**P](
        self, compute: Callable[Concatenate[MuData, P], ResultUpdate], /
    ) -> Callable[Concatenate[MuData | AnnData, P], None]: ...
    @overload
    def __call__[**P, T](
        self, compute: Callable[Concatenate[MuData, P], T], /
    ) -> Callable[Concatenate[MuData | AnnData, P], T]: ...


def operation(*, reads: Sequence[str] = ()) -> _Decorator:
    """Make a public function from one that has no side effects.

    The public function also takes an AnnData, shows a progress bar as its `progress` argument
    says, and commits a returned `ResultUpdate`.

    Parameters
    ----------
    reads
        The columns and embeddings on which the update depends; "{name}" stands for an argument.
        A panel discards the update if one of them has changed meanwhile.
    """

    def decorate(compute: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(compute)
        default_progress = None if "progress" in signature.parameters else False

        @wraps(compute)
        def run(tissue: MuData, *args: Any, **kwargs: Any) -> Any:
            if is_updating and tissue.is_view:
                raise CosmosError("tissue is a view of another MuData; pass tissue.copy().")
            with show_progress(kwargs.get("progress", default_progress)):
                result = compute(tissue, *args, **kwargs)
                return result.commit(tissue) if isinstance(result, ResultUpdate) else result

        returned = signature.return_annotation
        is_updating = isinstance(returned, type) and issubclass(returned, ResultUpdate)
        public: Any = accept_anndata(run)
        public.operation = Operation(compute, reads)
        if is_updating:
            public.__signature__ = signature.replace(return_annotation=None)
        return public

    return decorate


def get_operation(function: Callable[..., Any]) -> Operation:
    """Return the definition behind a function of `@operation`."""
    return vars(function)["operation"]


@contextmanager
def show_progress(is_visible: bool | None) -> Iterator[None]:
    """Show a bar, by default only on a terminal, unless a caller already receives the reports."""
    if has_progress_callback():
        yield
        return
    is_hidden = None if is_visible is None else not is_visible
    with tqdm(total=1.0, bar_format=BAR_FORMAT, disable=is_hidden, leave=False, smoothing=0) as bar:

        def update_bar(progress: Progress) -> None:
            if not bar.disable:
                bar.set_description_str(progress.stage, refresh=False)
                bar.update(progress.fraction - bar.n)

        with progress_callback(update_bar):
            yield
