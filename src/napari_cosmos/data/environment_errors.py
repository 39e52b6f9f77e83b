"""Distinguish a failure of the environment from an invalid file."""

import traceback

from ..core.errors import CosmosError


def raise_if_environment_error(error: BaseException, action: str) -> None:
    """Raise a CosmosError if a failed import or a MemoryError caused `error`.

    `action` completes "Cannot ...", as in "read rna.h5ad".
    """
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, MemoryError):
            message = f"Cannot {action}: it does not fit in this computer's memory."
            raise CosmosError(message) from error
        if isinstance(cause, ImportError) or _is_raised_by_import(cause):
            detail = str(cause).strip().partition("\n")[0]
            raise CosmosError(
                f"Cannot {action}: a library failed to import ({type(cause).__name__}: {detail}); "
                "reinstall napari-cosmos in a new environment."
            ) from error
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)


def _is_raised_by_import(error: BaseException) -> bool:
    """Incompatible library versions also raise AttributeError and others at module level."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The first frame is the one that caught the error, which may be the user's script.
    return any(frame.f_code.co_name == "<module>" for frame in frames[1:])
