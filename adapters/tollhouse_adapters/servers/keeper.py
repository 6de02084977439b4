"""The parent of one stdio server. It ends the server, and all that the server started, when the gateway lets go.

The gateway holds the other end of a pipe, the lifeline. The kernel closes it however the gateway dies, SIGKILL
included. On Linux the keeper also adopts orphans, so a descendant that detaches itself is still found.

This runs as a script under `python -I -S`: it imports little, to start fast and stay small.
"""

import marshal
import os
import select
import signal
import sys
import time

GRACE = 1.0  # Seconds after closing stdin, and again after SIGTERM.
HURRIED_GRACE = 0.2  # After SIGUSR1, which says that an operator has stopped the server.
_PR_SET_CHILD_SUBREAPER = 36


class Family:
    def __init__(self, server: int) -> None:
        self.server = server
        self.status: int | None = None
        self.hurried = False

    def reap(self) -> bool:
        """Collect the children that have ended. Says whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.server:
                self.status = os.waitstatus_to_exitcode(status)

    def signal(self, number: int) -> None:
        # Without /proc, the server's process group is all that can be found.
        for pid in _descendants() if sys.platform == "linux" else [-self.server]:
            try:  # noqa: SIM105
                os.kill(pid, number)
            except OSError:
                pass

    def end(self) -> None:
        began = time.monotonic()
        while self.reap() and self.status is None and not self.hurried and time.monotonic() - began < GRACE:
            time.sleep(0.005)
        if self.reap() or sys.platform != "linux":
            self.signal(signal.SIGTERM)
        began = time.monotonic()
        while self.reap() and time.monotonic() - began < (HURRIED_GRACE if self.hurried else GRACE):
            time.sleep(0.005)
        if sys.platform != "linux":
            self.signal(signal.SIGKILL)
        while self.reap():
            self.signal(signal.SIGKILL)
            time.sleep(0.01)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found[1:]


def main(lifeline: int) -> int:
    os.set_inheritable(lifeline, False)
    # The command comes through the pipe, so that the server's environment is exactly the declared one.
    program, argv, env = marshal.load(open(lifeline, "rb", closefd=False))  # noqa: SIM115
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    try:
        family = Family(os.posix_spawn(program, argv, env, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)))
    except OSError as error:
        print(f"cannot run {program}: {error.strerror}", file=sys.stderr)
        return 126
    signal.signal(signal.SIGUSR1, lambda *_: setattr(family, "hurried", True))
    os.close(0)
    os.close(1)
    while family.reap() and family.status is None:
        ready, _, _ = select.select([lifeline, signals], [], [])
        if lifeline in ready or set(os.read(signals, 512)) != {signal.SIGCHLD}:
            break
    family.end()
    status = family.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    # Moved to a low number, because select() cannot watch a descriptor above 1023.
    given = int(sys.argv[1])
    low = os.dup(given)
    os.close(given)
    sys.exit(main(low))
