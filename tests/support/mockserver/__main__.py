"""Usage: python __main__.py DIRECTORY [ARGUMENT...]. Further arguments are only logged."""

import os
import signal
import sys
import time
from pathlib import Path

STUBBORN_SECONDS = 120


def main():
    sys.path.insert(0, str(Path(__file__).resolve().parents[3]))
    from tests.support.mockserver import over_stdio
    from tests.support.mockserver.server import Server

    server = Server(Path(sys.argv[1]))
    spec = server.spec()

    def on_sigterm(*_):
        server.log("sigterm")
        if not spec["stubborn"]:
            os._exit(0)

    signal.signal(signal.SIGTERM, on_sigterm)
    server.start()
    if spec["port"]:
        from tests.support.mockserver import over_http

        over_http.serve(server)
    else:
        over_stdio.serve(server)
    server.log("eof")
    if spec["stubborn"]:
        time.sleep(STUBBORN_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main()
