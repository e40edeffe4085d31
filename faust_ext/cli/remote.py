"""Asks a running worker over HTTP."""

import http.client
import json
from typing import Any
from urllib.parse import urlsplit

from faust_ext.cli.target import CommandError
from faust_ext.monitoring.status import VERSION, Status

_MAX_BYTES = 32 * 1024 * 1024


def get(url: str, route: str, timeout: float, token: str | None = None) -> tuple[int, Any]:
    """The status code and JSON body, or None for another kind of body, of ``/ext/<route>``.

    It takes no proxy and follows no redirect, so the token goes only where it was told to.
    """
    connections = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in connections or not parts.hostname:
            raise ValueError("it needs http:// or https:// and a host")
        connection = connections[parts.scheme](parts.hostname, parts.port, timeout=timeout)
    except (ValueError, http.client.InvalidURL) as error:
        raise CommandError(f"{url!r} is no URL such as http://localhost:6066: {error}.") from None
    prefix = parts.path.rstrip("/")
    for page in ("/ext/status", "/ext/live", "/ext/ready", "/ext"):
        prefix = prefix.removesuffix(page)
    try:
        headers = {"Authorization": f"Bearer {token}".encode()} if token else {}
        connection.request("GET", f"{prefix}/ext/{route}", headers=headers)
        response = connection.getresponse()
        body = response.read(_MAX_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise CommandError(f"No worker answers at {url}: {error}.") from None
    except ValueError:
        raise CommandError("The URL or the token has a character that HTTP forbids.") from None
    finally:
        connection.close()
    try:
        return response.status, json.loads(body)
    except (ValueError, RecursionError):
        return response.status, None


def worker_status(url: str, timeout: float, token: str | None) -> Status:
    code, body = get(url, "status", timeout, token)
    if code == 403:
        raise CommandError(f"{url} refused the token. Give the worker's ext_status_token.")
    readable = isinstance(body, dict) and body.get("version") == VERSION
    if code != 200 or not readable:
        raise CommandError(
            f"{url} answered HTTP {code} with no status that this version can read. Give the "
            "address of a worker's web server; ext_health_port serves only health."
        )
    status: Status = body
    return status
