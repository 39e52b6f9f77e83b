"""Decompress binary input as a stream, within the memory limit."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from ..core.errors import CosmosError
from .memory import check_memory_limit
from .read_errors import translate_read_errors

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
# The content selects the codec: R writes plain text to a name that ends in .gz, and an .rds file
# has no suffix for its compression.
CODEC_SIGNATURES = {"gzip": b"\x1f\x8b", "bz2": b"BZh", "xz": b"\xfd7zXZ", "zip": b"PK\x03\x04"}
# GEO compresses an .rds file a second time.
MAX_COMPRESSION_DEPTH = 2
CHUNK_BYTES = 2**24
# The compression ratio of a shorter prefix does not predict that of the file.
MIN_EXTRAPOLATED_BYTES = 2**27


def strip_compression(path: Path) -> Path:
    """Return `path` without a suffix such as .gz, if another suffix precedes it."""
    inner_suffix = Path(path.stem).suffix[1:]
    is_compressed = path.suffix.lower() in COMPRESSED_SUFFIXES and inner_suffix[:1].isalpha()
    return path.with_suffix("") if is_compressed else path


def get_format_suffix(path: Path) -> str:
    return strip_compression(path).suffix.lower()


@contextmanager
def open_binary(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield the decompressed stream, and the underlying file, whose position gives the progress."""
    from fsspec.compression import compr

    with ExitStack() as stack:
        stream: Any = stack.enter_context(raw := path.open("rb"))
        for _ in range(MAX_COMPRESSION_DEPTH):
            prefix = stream.peek(8)
            for codec, signature in CODEC_SIGNATURES.items():
                if prefix.startswith(signature):
                    stream = stack.enter_context(compr[codec](stream, mode="rb"))
        yield stream, raw


def iter_chunks(path: Path, memory_factor: float = 1) -> Iterator[bytes]:
    """Yield decompressed chunks. Parsing them takes `memory_factor` times their total size."""
    byte_count = 0
    with translate_read_errors(path), open_binary(path) as (stream, raw):
        if stream is raw:
            check_memory_limit(memory_factor * path.stat().st_size, path.name)
            yield from iter(partial(raw.read, CHUNK_BYTES), b"")
        while chunk := stream.read(CHUNK_BYTES):
            byte_count += len(chunk)
            if byte_count >= MIN_EXTRAPOLATED_BYTES:
                check_extrapolated_size(memory_factor * byte_count, raw)
            else:
                check_memory_limit(memory_factor * byte_count, path.name)
            yield chunk


def check_decompressed_size(path: Path, memory_factor: float) -> None:
    """Refuse a file that another library would parse beyond the memory limit."""
    with translate_read_errors(path), open_binary(path) as (stream, raw):
        byte_count = len(stream.read(1 if stream is raw else MIN_EXTRAPOLATED_BYTES))
        check_extrapolated_size(memory_factor * byte_count, raw)


def check_extrapolated_size(byte_count: float, raw: IO[bytes]) -> None:
    """Refuse the file `raw` if it needs too much memory, given `byte_count` up to its position."""
    path = Path(raw.name)
    check_memory_limit(byte_count * path.stat().st_size / max(raw.tell(), 1), path.name)


def read_bytes(path: Path, memory_factor: float = 1) -> bytes:
    return b"".join(iter_chunks(path, memory_factor))


@contextmanager
def decompress_to_file(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary decompressed copy, for a library that needs random access."""
    if path.is_dir() or strip_compression(path) == path:
        yield path
        return
    with TemporaryDirectory() as directory:
        copy = Path(directory, strip_compression(path).name)
        try:
            with copy.open("wb") as file:
                file.writelines(iter_chunks(path))
        except OSError as error:
            message = f"{path.name} cannot be decompressed into {copy.parent}: {error.strerror}."
            raise CosmosError(message) from error
        yield copy


@contextmanager
def extract_archive(path: Path, is_required: Callable[[str], object]) -> Iterator[Path]:
    """Yield a temporary directory of the .zip or .tar members whose name `is_required` accepts."""
    import fsspec

    with TemporaryDirectory() as directory:
        with translate_read_errors(path), path.open("rb") as file:
            archive = fsspec.filesystem("zip" if path.suffix.lower() == ".zip" else "tar", fo=file)
            for member, info in archive.find("", detail=True).items():
                copy = Path(directory, Path(member).name)
                if copy.name.startswith(".") or not is_required(copy.name):
                    continue
                if copy.exists():
                    raise CosmosError(f"{path.name} holds {copy.name} twice; extract it first.")
                check_memory_limit(info["size"], f"{copy.name} of {path.name}")
                with archive.open(member) as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
        yield Path(directory)
