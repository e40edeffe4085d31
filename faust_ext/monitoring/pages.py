"""The status page, its JSON, that of the group, and the metrics. They only read snapshots."""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Callable
from importlib import resources

from faust.types import AppT
from faust.web import Request, Response, View

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.errors import ConfigurationError
from faust_ext.monitoring.group_watch import GroupWatch
from faust_ext.monitoring.metrics import exposition
from faust_ext.monitoring.snapshot import without_details
from faust_ext.monitoring.status import Status

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def _content_policy(page: str) -> str:
    """Only the page's own script may run, and it may talk only to its own server."""

    def digest(tag: str) -> str:
        (source,) = re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL)
        return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    return (
        f"default-src 'none'; script-src {digest('script')}; style-src {digest('style')}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )


def _json(view: View, body: object, status: int = 200) -> Response:
    text = json.dumps(body)
    return view.text(text, content_type="application/json", status=status, headers=_HEADERS)


def add_pages(app: AppT, status: Callable[[], Status | None], group: GroupWatch) -> None:
    """Call it before Faust's web server starts."""
    html = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page_headers = {**_HEADERS, "Content-Security-Policy": _content_policy(html)}
    settings = settings_of(app)
    token, for_everyone = settings.ext_status_token, settings.ext_status_details

    async def page(view: View, request: Request) -> Response:
        return view.html(html, headers=page_headers)

    async def to_page(view: View, request: Request) -> Response:
        return view.text("", status=302, headers={"Location": "ext/"})

    async def report(view: View, request: Request, *, whole_group: bool) -> Response:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        has_token = False
        if token and scheme.lower() == "bearer":
            given = offered.encode(errors="surrogateescape")
            has_token = hmac.compare_digest(given, token.encode())
            if not (has_token or for_everyone):
                return _json(view, {"error": "The token is not this worker's."}, 403)
        if (snapshot := status()) is None:
            return _json(view, {"error": "The worker has not started."}, 503)
        own = snapshot if has_token or for_everyone else without_details(snapshot)
        if not whole_group:
            return _json(view, own)
        wait = request.query.get("wait") != "0"
        # Peers get the token only from a viewer who has it, whatever this worker shows to all.
        whole = await group.view(own, token if has_token else None, wait=wait)
        return _json(view, {**whole, "own": own})

    async def status_json(view: View, request: Request) -> Response:
        return await report(view, request, whole_group=False)

    async def group_json(view: View, request: Request) -> Response:
        return await report(view, request, whole_group=True)

    async def metrics(view: View, request: Request) -> Response:
        try:
            body, content_type = exposition(status)
        except ConfigurationError as error:
            return view.text(f"{error}\n", status=501)
        return view.bytes(body, headers={**_HEADERS, "Content-Type": content_type})

    pages = {
        "/ext": to_page,
        "/ext/": page,
        "/ext/status": status_json,
        "/ext/group": group_json,
        "/ext/metrics": metrics,
    }
    for path, handler in pages.items():
        if path not in app.web.views:  # the app's own page, or ours from before a restart
            app.page(path, name=f"faust_ext:{handler.__name__}")(handler)
