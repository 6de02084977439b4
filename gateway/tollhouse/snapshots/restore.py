"""Putting back what one call changed in one root. Like a scan, it follows no link."""

import os
import stat
from contextlib import suppress

from tollhouse.snapshots.history import Change
from tollhouse.snapshots.objects import Objects
from tollhouse.snapshots.scan import Entry, Tree, opened, same
from tollhouse.snapshots.terms import SnapshotError


def _is_dir(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "dir"


class Restoration:
    def __init__(self, root: str, objects: Objects, changes: list[Change], present: Tree) -> None:
        self._above, self._objects, self._present = os.path.dirname(root), objects, present
        #: What stays as it is, and why.
        self.left = {each.path: each.obstacle for each in changes if each.obstacle}
        # What is already as it was before is no conflict, so an undo that was cut off can be run again.
        todo = [each for each in changes if not each.obstacle and not same(present.get(each.path), each.before)]
        #: What each path is to become.
        self.wanted = {each.path: each.before for each in todo}
        self.conflicts = {each.path for each in todo if not same(present.get(each.path), each.after)}
        for path in sorted(present, reverse=True):  # What lies in a directory comes before it.
            folder = os.path.dirname(path)
            if folder in self.wanted and not _is_dir(self.wanted[folder]) and path not in self.wanted:
                if path in self.left and self.wanted[folder] is None:
                    self.left[folder] = "holds what was left out"
                    del self.wanted[folder]
                else:
                    self.conflicts.add(path)
        for path, entry in self.wanted.items():
            if entry and (folder := os.path.dirname(path)):
                home = self.wanted.get(folder, present.get(folder))
                if home is None or home.kind != "dir" or (folder not in self.wanted and home.omission):
                    self.conflicts.add(folder)

    def verify(self) -> None:
        """Read every copy that is needed, before anything is touched."""
        if self.wanted and not os.path.isdir(self._above):
            raise SnapshotError(f"{self._above} is gone, and no snapshot holds it. Make that directory, and undo again")
        for blob in {each.content for each in self.wanted.values() if each and each.kind != "dir"}:
            for _ in self._objects.read(blob):
                pass

    def run(self) -> None:
        if not self.wanted:
            return
        folders = {os.path.dirname(path) for path in self.wanted}
        shut = {
            path: each
            for path in folders
            if (each := self._present.get(path)) and each.kind == "dir" and ~each.mode & 0o700
        }
        with opened(self._above) as top:
            for path, entry in sorted(shut.items()):
                self._set_rights(top, path, entry._replace(mode=entry.mode | 0o700))
            for path, wanted in sorted(self.wanted.items(), reverse=True):
                now = self._present.get(path)
                if now and (wanted is None or _is_dir(wanted) != _is_dir(now)):
                    with opened(os.path.dirname(path), top) as folder:
                        (os.rmdir if _is_dir(now) else os.unlink)(os.path.basename(path), dir_fd=folder)
            for path, wanted in sorted(self.wanted.items()):
                if wanted and not (_is_dir(wanted) and _is_dir(self._present.get(path))):
                    with opened(os.path.dirname(path), top) as folder:
                        self._make(folder, os.path.basename(path), wanted)
            for path, wanted in sorted({**shut, **self.wanted}.items(), reverse=True):
                if wanted and wanted.kind == "dir":
                    self._set_rights(top, path, wanted)

    def _make(self, folder: int, name: str, entry: Entry) -> None:
        if entry.kind == "dir":
            os.mkdir(name, entry.mode | 0o700, dir_fd=folder)
            return
        draft = f".tollhouse-{os.urandom(8).hex()}"
        try:
            if entry.kind == "link":
                os.symlink(b"".join(self._objects.read(entry.content)), draft, dir_fd=folder)
                with suppress(PermissionError):
                    os.chown(draft, entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                    file.writelines(self._objects.read(entry.content))
                    file.flush()
                    mode = entry.mode
                    try:
                        os.fchown(file.fileno(), entry.uid, entry.gid)
                    except PermissionError:  # It must not come back setuid to somebody else.
                        mode &= ~(stat.S_ISUID | stat.S_ISGID)
                    os.fchmod(file.fileno(), mode)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise

    @staticmethod
    def _set_rights(top: int, path: str, entry: Entry) -> None:
        with opened(os.path.dirname(path), top) as folder:
            with suppress(PermissionError):
                os.chown(os.path.basename(path), entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)
            os.chmod(os.path.basename(path), entry.mode, dir_fd=folder, follow_symlinks=False)
