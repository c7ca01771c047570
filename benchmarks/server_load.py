"""Load the example server with several clients: count errors and changed answers, and watch its memory.

    python benchmarks/server_load.py --weights best.ckpt --images my_photos

It starts examples/server.py itself, on a free port of this machine. Each client posts the pictures in a random order.
"""

import argparse
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
import psutil
from shared import print_table, scratch

SERVER = Path(__file__).parents[1] / "examples/server.py"
MAX_GROWTH = 1.05  # of the memory, from the end of the first quarter to the end


@contextmanager
def server(weights: Path) -> Iterator[tuple[psutil.Popen, int]]:
    """Start the server, and yield its process and its port."""
    command = [sys.executable, SERVER, weights, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
                    yield process, int(address[1])
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("The server did not start.")
        finally:
            process.terminate()
            process.wait()


def post(connection: HTTPConnection, picture: bytes) -> bytes | None:
    """Return the server's answer, or None if the request failed."""
    try:
        connection.request("POST", "/detect", picture)
        response = connection.getresponse()
        answer = response.read()
    except (OSError, HTTPException):
        connection.close()
        return None
    return answer if response.status == 200 else None


def client(port: int, expected: dict[bytes, bytes | None], end: float, seed: int) -> list[tuple[str, float]]:
    """Post pictures until the time `end`. Return each request's outcome and seconds."""
    rng, pictures, requests = random.Random(seed), list(expected), []
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        while (start := time.monotonic()) < end:
            answer = post(connection, picture := rng.choice(pictures))
            outcome = "error" if answer is None else "same" if answer == expected[picture] else "changed"
            requests.append((outcome, time.monotonic() - start))
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True, help="a folder; its first 40 JPEG files are used")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    pictures = [path.read_bytes() for path in sorted(options.images.rglob("*.jpg"))[:40]]
    with scratch(), server(options.weights) as (process, port), ThreadPoolExecutor(options.clients) as pool:
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            expected = {picture: post(connection, picture) for picture in pictures}
        if not any(answer and b'"box"' in answer for answer in expected.values()):
            sys.exit("The model finds nothing in these pictures, so equal answers would prove nothing.")
        end = time.monotonic() + options.seconds
        clients = [pool.submit(client, port, expected, end, seed) for seed in range(options.clients)]
        megabytes = []
        for _ in range(4):
            time.sleep(options.seconds / 4)
            megabytes.append(process.memory_info().rss / 1e6)
        outcomes, seconds = zip(*(request for one in clients for request in one.result()), strict=True)
    counts, (median, slow) = Counter(outcomes), 1000 * np.percentile(seconds, [50, 99])
    row = [len(outcomes), counts["error"], counts["changed"], f"{len(outcomes) / options.seconds:.0f}"]
    row += [f"{median:.0f} / {slow:.0f}", ", ".join(f"{size:.0f}" for size in megabytes)]
    header = ["Requests", "Errors", "Changed answers", "A second", "Median / 99th percentile ms", "MB at each quarter"]
    print_table(header, [row])
    if counts["error"] or counts["changed"] or megabytes[-1] > MAX_GROWTH * megabytes[0]:
        sys.exit("The server failed a request, changed an answer or grew.")


if __name__ == "__main__":
    main()
