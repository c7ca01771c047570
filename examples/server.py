"""Serve a model over HTTP. It needs the examples extra: pip install ".[examples]"

    python examples/server.py best.ckpt
    curl --data-binary @dog.jpg "http://127.0.0.1:8000/detect?conf=0.4"

The body of a request is an image file, and the answer is JSON. The server has no authentication, so it listens only on
this machine. To offer it to others, put it behind a reverse proxy that has.
"""

import argparse
import asyncio
from io import BytesIO
from typing import Any

import uvicorn
from PIL import Image
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from detector import Detector, UserError

MAX_UPLOAD_BYTES = 20_000_000
MAX_PIXELS = 50_000_000  # a small file can unpack to a huge picture
MAX_CONNECTIONS = 64  # further clients get status 503, so that waiting uploads cannot fill the memory
WORKERS = 2  # one picture is decoded while another is in the network


def make_app(detector: Detector) -> Starlette:
    """Return the web application. All requests share the one `detector`."""
    workers = asyncio.Semaphore(WORKERS)

    def find_objects(upload: bytes, conf: float | None) -> dict[str, Any]:
        with Image.open(BytesIO(upload)) as picture:  # this reads only the header
            if picture.width * picture.height > MAX_PIXELS:
                raise UserError(f"The picture has more than {MAX_PIXELS:,} pixels.")
        [found] = detector.predict([upload], conf=conf)
        width, height = found.size
        return {"width": width, "height": height, "detections": found.to_dict()["detections"]}

    async def detect(request: Request) -> JSONResponse:
        upload = await request.body()
        try:
            conf = float(request.query_params["conf"]) if "conf" in request.query_params else None
            async with workers:
                return JSONResponse(await run_in_threadpool(find_objects, upload, conf))
        except (UserError, ValueError, Image.DecompressionBombError) as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        except OSError:
            return JSONResponse({"error": "The body of the request is not an image file."}, status_code=400)

    async def classes(request: Request) -> JSONResponse:
        return JSONResponse(detector.classes)

    routes = [Route("/detect", detect, methods=["POST"]), Route("/classes", classes)]
    return Starlette(routes=routes, max_body_size=MAX_UPLOAD_BYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", help="a checkpoint, an export or Darknet weights")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port")
    options = parser.parse_args()
    try:
        detector = Detector.load(options.weights).optimise()  # so that the first request is as quick as the rest
    except UserError as error:
        parser.exit(1, f"Error: {error}\n")
    uvicorn.run(make_app(detector), host="127.0.0.1", port=options.port, limit_concurrency=MAX_CONNECTIONS)


if __name__ == "__main__":
    main()
