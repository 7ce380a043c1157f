"""The encoder behind Rust's HTTP server, until Ctrl-C."""

import signal
import time
from contextlib import suppress

from ._native import Server
from .model import Encoder


def serve(encoder: Encoder, port: int) -> None:
    stops = signal.SIGINT, signal.SIGTERM
    for stop in stops:
        signal.signal(stop, signal.default_int_handler)
    server = Server(encoder.embed, port)
    with suppress(KeyboardInterrupt):
        url = f"http://127.0.0.1:{server.port}/embed"
        print(f"Serving {encoder.width} floats for each text at {url}", flush=True)
        while True:
            # A signal that another thread receives does not cut a sleep short.
            time.sleep(0.2)
    for stop in stops:
        signal.signal(stop, signal.SIG_DFL)
    totals = server.stop()
    print(f"Answered {totals.requests} requests in {totals.batches} batches")
    print(f"Outputs copied: {totals.copied}")
