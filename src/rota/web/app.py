"""The server: signing in, errors, and what every answer has in common."""

import asyncio
import logging
import socket
from typing import Any

import uvicorn
from litestar import Litestar, MediaType, Request, Response
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.response import Redirect

from rota import __version__
from rota.client.request import BadToken, RequestFailed, Unavailable
from rota.web import api, pages
from rota.web.metrics import metrics
from rota.web.visitor import Visitor

AnyRequest = Request[Any, Any, Any]

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES: dict[type, int] = {BadToken: 401, Unavailable: 503}


async def _admit(request: AnyRequest) -> Redirect | None:
    # Browsers share cookies among a host's ports, where other clusters' servers may be.
    cookie, in_link = f"rota-{request.app.state.port}", request.query_params.get("token")
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    token = in_link or (bearer if scheme.lower() == "bearer" else request.cookies.get(cookie))
    if not token or not token.isprintable():
        raise BadToken("this needs a token, which `rota token --api` prints")
    token = token.strip()
    request.state.visitor = await asyncio.to_thread(Visitor.bearing, request.app.state.home, token)
    if not in_link:
        return None
    onward = Redirect("/", status_code=303)  # This takes the token out of the address bar.
    onward.set_cookie(cookie, token, httponly=True, samesite="lax")
    return onward


async def _visitor(request: AnyRequest) -> Visitor:
    visitor: Visitor = request.state.visitor
    return visitor


def _failed(request: AnyRequest, error: Exception) -> Response[Any]:
    if isinstance(error, HTTPException):
        faults = error.extra if isinstance(error.extra, list) else []
        details = [f"{fault['key']}: {fault['message']}" for fault in faults]
        status, problem = error.status_code, "; ".join(details) or error.detail
    elif isinstance(error, RequestFailed):
        # Another user's job looks the same as one that never was.
        status = _STATUSES.get(type(error), 404 if request.path_params else 400)
        problem = str(error)
    else:
        logging.error("%r failed", request.url.path, exc_info=error)
        status, problem = 500, "Rota failed on this request; see what `rota web` printed"
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    if request.url.path.startswith((api.PREFIX, "/metrics")):
        return api.AnyText({"error": problem}, status_code=status, headers=headers)
    title, visitor = "Sign in" if status == 401 else "Error", request.state.get("visitor")
    page = pages.render("problem", title, visitor, problem=problem, status=status)
    return Response(page, status_code=status, media_type=MediaType.HTML, headers=headers)


def _application(home: str, port: int) -> Litestar:
    application = Litestar(
        [pages.ROUTER, api.ROUTER, metrics],
        before_request=_admit,
        dependencies={"visitor": Provide(_visitor)},
        exception_handlers={Exception: _failed},
        logging_config=None,
        response_headers=_HEADERS,
        openapi_config=OpenAPIConfig(
            "Rota",
            __version__,
            path=api.PREFIX,
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
            components=Components(
                security_schemes={"token": SecurityScheme("http", scheme="bearer")}
            ),
            security=[{"token": []}],
        ),
    )
    application.state.update(home=home, port=port)
    return application


async def serve(listener: socket.socket, home: str) -> None:
    application = _application(home, listener.getsockname()[1])
    # A log of requests would hold the tokens in links.
    config = uvicorn.Config(application, access_log=False, log_level="warning", ws="none")
    await uvicorn.Server(config).serve([listener])
