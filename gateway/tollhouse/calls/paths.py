"""Finding out where local paths lead. The policy cannot: it does no I/O."""

import os
from collections.abc import Sequence


def resolve_paths(paths: Sequence[str]) -> dict[str, str | None]:
    """Where each path really leads. A path that does not exist yet is resolved as far as it does."""

    def real(path: str) -> str | None:
        try:
            return os.path.realpath(path, strict=True)
        except (FileNotFoundError, NotADirectoryError):
            return os.path.realpath(path)
        except (OSError, ValueError):
            return None

    return {path: real(path) for path in paths}
