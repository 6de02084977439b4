"""A page in the system's Chromium."""

import contextlib

from tests.support import programs

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def open_page(**context_options):
    """Playwright holds this thread's event loop while it is open, so it is never kept from one test to the next.

    Inside the block, run a coroutine with `background(asyncio.run, ...)`.
    """
    executable = programs.chromium()
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=executable, args=FLAGS)) as browser,
    ):
        context = browser.new_context(**context_options)
        context.set_default_timeout(15_000)
        yield context.new_page()
