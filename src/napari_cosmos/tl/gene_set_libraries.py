"""Load gene sets from a mapping, a GMT file or Enrichr."""

import os
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from urllib.parse import quote

from platformdirs import user_cache_path

from ..core.errors import CosmosError, warn
from ..core.progress import report_progress
from ..data.text_tables import is_filled, open_text, split_fields
from ..io.atomic_write import replace_atomically

type Library = Mapping[str, Iterable[str]]
type GeneSets = str | os.PathLike[str] | Library

ENRICHR_URL = "https://maayanlab.cloud"
ENRICHR_SITES = {
    "human": "Enrichr",
    "mouse": "Enrichr",
    "fly": "FlyEnrichr",
    "fish": "FishEnrichr",
    "worm": "WormEnrichr",
    "yeast": "YeastEnrichr",
}
DEFAULT_ORGANISM = "human"
TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.05


def get_default_library(organism: str) -> str:
    """Return the name of Enrichr's GO library, whose edition depends on the site."""
    return f"GO_Biological_Process_{2023 if _get_site(organism) == 'Enrichr' else 2018}"


def load_library(
    sets: GeneSets, organism: str = DEFAULT_ORGANISM, timeout: float = TIMEOUT_SECONDS
) -> Library:
    """Load `sets`. An Enrichr library is downloaded once, and then read from the cache."""
    site = _get_site(organism)
    if not 0 < timeout < float("inf"):
        raise CosmosError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if isinstance(sets, Mapping):
        return sets
    path = Path(sets).expanduser()
    if path.exists() or path.suffix or not isinstance(sets, str) or path.name != sets:
        return read_gmt(path)
    cache_directory = user_cache_path("napari-cosmos", appauthor=False) / "gene_sets" / site
    cache_path = cache_directory / f"{quote(sets, safe='')}.gmt"
    with suppress(CosmosError):  # absent or damaged
        return read_gmt(cache_path)
    try:
        text = _download(site, sets, timeout).decode()
        # An unknown name or a proxy can give an error page with status 200.
        if not (library := _parse_gmt(text.splitlines(), "\t")) or text.lstrip().startswith("<"):
            raise ValueError("the response holds no gene sets")
    except (OSError, ValueError) as error:
        raise CosmosError(
            f"The library {sets!r} for organism={organism!r} could not be downloaded: "
            f"{str(error).rstrip('.')}. Check its name and the connection, or use a GMT file."
        ) from error
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        with replace_atomically(cache_path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", newline="")
    except OSError, CosmosError:
        warn(f"The library {sets!r} could not be cached in {cache_directory}.")
    return library


def _get_site(organism: str) -> str:
    if (site := ENRICHR_SITES.get(str(organism).lower())) is None:
        raise CosmosError(f"organism must be one of {', '.join(ENRICHR_SITES)}, not {organism!r}.")
    return site


def _download(site: str, name: str, timeout: float) -> bytes:
    """Download in a daemon thread, so that a blocked socket delays neither cancelling nor exit."""
    import requests

    result, stopped = Future[bytes](), Event()
    timeout_error = TimeoutError(f"it exceeded timeout={timeout:g} seconds")

    def fetch() -> None:
        url, query = f"{ENRICHR_URL}/{site}/geneSetLibrary", {"mode": "text", "libraryName": name}
        try:
            with requests.get(url, query, timeout=timeout, stream=True) as response:
                if not response.ok:
                    raise OSError(f"{site} answered with HTTP status {response.status_code}")
                content = bytearray()
                for chunk in response.iter_content(1 << 14):
                    if stopped.is_set():
                        return
                    content += chunk
            result.set_result(bytes(content))
        except requests.Timeout:
            result.set_exception(timeout_error)
        except requests.RequestException as error:
            cause = type(error).__name__
            result.set_exception(OSError(f"the connection to {site} failed ({cause})"))
        except Exception as error:  # raised again in the calling thread
            result.set_exception(error)

    deadline = time.monotonic() + timeout
    Thread(target=fetch, name="gene-set-download", daemon=True).start()
    try:
        while time.monotonic() < deadline:
            report_progress(f"Downloading {name}", 0)
            if wait([result], POLL_SECONDS).done:
                return result.result()
        raise timeout_error
    finally:
        stopped.set()


def read_gmt(path: Path) -> dict[str, set[str]]:
    """Read a file with a set's name, description and genes on each line."""
    try:
        with open_text(path) as (text, _):
            lines = list(filter(is_filled, text))
    except OSError as error:
        raise CosmosError(f"{path} cannot be read: {error.strerror or error}.") from error
    separator = "\t" if any("\t" in line for line in lines) else max(",;", key="".join(lines).count)
    if not (library := _parse_gmt(lines, separator)):
        raise CosmosError(
            f"{path.name} holds no gene sets; each line needs a name, a description and genes."
        )
    return library


def _parse_gmt(lines: list[str], separator: str) -> dict[str, set[str]]:
    library: dict[str, set[str]] = {}
    for row in split_fields(lines, separator):
        # Enrichr may give a gene a weight after a comma.
        if (genes := {gene.partition(",")[0] for gene in row[2:] if gene}) and row[0]:
            library.setdefault(row[0], set()).update(genes)
    return library
