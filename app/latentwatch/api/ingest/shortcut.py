"""Call the routes that take rows directly. FastAPI's routing costs more than all that we do with one row."""

from collections.abc import Sequence

from fastapi import Request
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from latentwatch.api.ingest.door import Door


class Shortcut:
    """The innermost middleware: any that is added before it would be passed by."""

    def __init__(self, app: ASGIApp, *, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._routes = [
            (route.path_regex.match, route.endpoint)
            for route in routes
            if isinstance(route, APIRoute) and route.endpoint.__module__ == Door.__module__
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope.get("method") == "POST":
            for match, take_rows in self._routes:
                if found := match(scope["path"]):
                    scope["path_params"] = found.groupdict()
                    app = await take_rows(Request(scope, receive))
                    break
        await app(scope, receive, send)
