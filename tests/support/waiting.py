"""Waiting for something to happen, and doing several things at once."""

import threading
import time
from concurrent.futures import Future


def eventually(check, timeout=15, interval=0.02):
    """Return the first true value of `check()`. A failed assertion inside it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            value = check()
            assert value, f"{getattr(check, '__name__', check)} still gives {value!r} after {timeout} s"
            return value
        except AssertionError:
            if late:
                raise
        time.sleep(interval)


def background(function, *args, **kwargs):
    """Run a function in a thread of its own, and return a Future. A stuck one does not keep the tests from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def parallel(count, function, timeout=120):
    """Call `function(0)` to `function(count - 1)`, released at the same moment, and return their results in order."""
    start = threading.Barrier(count)

    def run(index):
        start.wait(timeout)
        return function(index)

    return [future.result(timeout) for future in [background(run, index) for index in range(count)]]
