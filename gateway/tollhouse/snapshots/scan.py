"""Reading a root into a mapping of paths to entries. A path starts with the root's own name.

A confined server may be changing the root meanwhile. Each step goes from an open directory and follows no link, so the
gateway cannot be led to copy what the server itself could not read.
"""

import errno
import fnmatch
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tollhouse.snapshots.objects import Objects
from tollhouse.snapshots.terms import SnapshotError, Terms

MAX_DEPTH = 100
TRIES = 3  # To read a file that is changing.
EXCLUDED, OWN, LARGE, SPECIAL = "excluded", "Tollhouse's own", "too large", "not a regular file"
UNREADABLE, CHANGING, DEEP = "unreadable", "kept changing", "too deep"
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_REPLACED = (errno.ELOOP, errno.ENOTDIR, errno.EINVAL, errno.ENXIO)


class Entry(NamedTuple):
    kind: str  # file, link, dir, or skip for what is left out
    mode: int = 0
    uid: int = 0
    gid: int = 0
    content: str = ""  # A blob. For `skip`, and for a directory that was not entered, the reason.
    size: int = 0
    #: Changes whenever the file does. Empty if the file was too fresh for that to hold.
    stamp: str = ""

    @property
    def omission(self) -> str:
        return self.content if self.kind in ("skip", "dir") else ""


Tree = dict[str, Entry]


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None or one.kind == "skip":
        return one == other
    return one[:4] == other[:4] and (one.kind == "dir" or one.content == other.content)


@contextmanager
def opened(path: str, start: int | None = None) -> Iterator[int]:
    """A directory, reached through no link: from `start`, or else from the top."""
    descriptor = os.open("/" if start is None else ".", _PASSAGE, dir_fd=start)
    try:
        for name in filter(None, path.split("/")):
            descriptor, above = os.open(name, _PASSAGE, dir_fd=descriptor), descriptor
            os.close(above)
        yield descriptor
    finally:
        os.close(descriptor)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class Scan:
    def __init__(self, root: str, terms: Terms, objects: Objects, known: Tree, room: int = 1) -> None:
        """Files of `known` that have not changed are not read again. `room` multiplies the limits on the whole."""
        self._root, self._terms, self._objects, self._known, self._room = root, terms, objects, known, room
        self._above, self._name = os.path.split(root)
        self._own = {os.path.relpath(path, self._above) for path in terms.own}
        names = [each.rstrip("/") for each in terms.exclude if "/" not in each.rstrip("/")]
        paths = [os.path.normpath(each) for each in terms.exclude if "/" in each.rstrip("/")]
        paths = [each.removeprefix(f"{root}/").lstrip("/") for each in paths]
        paths += [each.replace("**/", "") for each in paths]  # It stands for no directory too.
        self._names, self._paths = (
            re.compile("|".join(map(fnmatch.translate, each)) or "(?!)") for each in (names, paths)
        )
        self._tree: Tree = {}
        self._size, self._began = 0, time.time_ns()

    def run(self) -> Tree:
        try:
            with opened(self._above) as above:
                self._visit(above, self._name, self._name, 0)
        except FileNotFoundError:
            if os.path.lexists(self._above):
                raise
        self._objects.settle()
        return self._tree

    def _visit(self, folder: int, name: str, path: str, depth: int) -> None:
        if len(self._tree) >= self._terms.max_files * self._room:
            raise self._over(f"{self._terms.max_files} files and directories", "max_files")
        if path in self._own:
            self._tree[path] = Entry("skip", content=OWN)
        elif self._terms.exclude and depth and (self._names.match(name) or self._paths.match(path.partition("/")[2])):
            self._tree[path] = Entry("skip", content=EXCLUDED)
        elif entry := self._entry(folder, name, path):
            self._tree[path] = entry
            if entry.kind == "dir":
                self._enter(folder, name, path, depth + 1)
            elif entry.kind == "file":
                self._size += entry.size
                if self._size > self._terms.max_size * self._room:
                    raise self._over(f"{self._terms.max_size} bytes", "max_size")

    def _over(self, amount: str, key: str) -> SnapshotError:
        return SnapshotError(f"{self._root} holds more than {amount} (raise `snapshot.{key}`, or add to `exclude`)")

    def _enter(self, folder: int, name: str, path: str, depth: int) -> None:
        try:
            inner = os.open(name, _DIRECTORY, dir_fd=folder) if depth <= MAX_DEPTH else None
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ENOENT, *_REPLACED):
                raise
            inner = None
        try:
            if inner is None or not os.access(name, os.X_OK, dir_fd=folder):
                self._tree[path] = self._tree[path]._replace(content=UNREADABLE if depth <= MAX_DEPTH else DEEP)
                return
            for each in os.listdir(inner):
                self._visit(inner, each, f"{path}/{each}", depth)
        finally:
            if inner is not None:
                os.close(inner)

    def _entry(self, folder: int, name: str, path: str) -> Entry | None:
        for _ in range(TRIES):
            try:
                status = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                return None
            stamp, known = _stamp(status), self._known.get(path)
            if known and known.stamp == stamp and known.kind == "file" and known.size <= self._terms.max_file_size:
                return known
            if entry := self._read(folder, name, status, stamp):
                return entry
        return Entry("skip", content=CHANGING)

    def _read(self, folder: int, name: str, status: os.stat_result, stamp: str) -> Entry | None:
        """None if it is no longer what `status` says."""
        rights, size = (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid), status.st_size
        if stat.S_ISDIR(status.st_mode):
            return Entry("dir", *rights)
        is_link = stat.S_ISLNK(status.st_mode)
        if not is_link and not stat.S_ISREG(status.st_mode):
            return Entry("skip", *rights, SPECIAL)
        if not is_link and size > self._terms.max_file_size:
            return Entry("skip", *rights, LARGE, size, stamp)
        try:
            if is_link:
                return Entry("link", *rights, self._objects.put(os.fsencode(os.readlink(name, dir_fd=folder))), size)
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except PermissionError:
            return Entry("skip", *rights, UNREADABLE, size, stamp)
        except OSError as error:
            if error.errno not in (errno.ENOENT, *_REPLACED):
                raise
            return None
        try:
            blob = self._objects.put_file(file, size) if _stamp(os.fstat(file)) == stamp else None
            if blob is None or _stamp(os.fstat(file)) != stamp:
                return None
        finally:
            os.close(file)
        # A second write within one tick of the file system's clock would leave the same stamp.
        tick = 2 * 10**7 if status.st_ctime_ns % 10**7 else 2 * 10**9
        return Entry("file", *rights, blob, size, stamp if status.st_ctime_ns < self._began - tick else "")
