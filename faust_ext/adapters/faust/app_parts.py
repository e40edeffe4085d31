"""Two facts about an app that Faust keeps private."""

from typing import Any


def serves_faust_pages(app: Any) -> bool:
    """False where the web server is off, or is the user's own."""
    return bool(app.boot_strategy._should_enable_web() and app._web_server_service is None)


def sinks_of(agent: Any) -> list[Any]:
    return list(agent._sinks)
