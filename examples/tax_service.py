"""The HTTP service of order_pipeline.py. It adds 20% tax, and answers 429 beyond its rate limit.

python tax_service.py [--port 8099] [--limit 60]
"""

import argparse
import time
from collections import deque

from aiohttp import web


def make_service(limit: int) -> web.Application:
    accepted: deque[float] = deque(maxlen=limit)

    async def tax(request: web.Request) -> web.Response:
        now = time.monotonic()
        if len(accepted) == limit and now - accepted[0] < 1:
            return web.Response(status=429)
        accepted.append(now)
        return web.Response(text=str(int(request.query["cents"]) // 5))

    service = web.Application()
    service.router.add_get("/tax", tax)
    return service


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A tax service with a rate limit.")
    parser.add_argument("--port", type=int, default=8099)
    parser.add_argument("--limit", type=int, default=60, help="requests a second")
    arguments = parser.parse_args()
    web.run_app(make_service(arguments.limit), host="127.0.0.1", port=arguments.port)
