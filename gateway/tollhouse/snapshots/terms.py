"""What is to be snapshotted, and within which limits."""

from dataclasses import dataclass

from tollhouse.errors import TollhouseError


class SnapshotError(TollhouseError):
    """A snapshot cannot be taken or read. The message is a clause."""

    status = 503


@dataclass(frozen=True)
class Terms:
    roots: tuple[str, ...]  # Real paths, none inside another.
    exclude: tuple[str, ...]
    own: tuple[str, ...]  # The real paths of Tollhouse's own files.
    max_files: int
    max_file_size: int
    max_size: int
    keep: float
    max_history: int
