"""Refuses an oversized request before it is read into memory. Uploads go to disk, and have their own limit."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.service.services import services


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].endswith("/upload"):
            return await self._app(scope, receive, send)
        most = services.limits.request_mb * MEGABYTE
        received = 0
        declared = int(Headers(scope=scope).get("content-length", 0))
        if declared > most:
            return await JSONResponse({"detail": _message(declared)}, 413)(scope, receive, send)

        async def counting() -> Message:  # a chunked body declares no length
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise HTTPException(413, _message(received))
            return message

        return await self._app(scope, counting, send)


def _message(size: int) -> str:
    return f"The request is {size / MEGABYTE:,.1f} MB; the limit is {services.limits.request_mb:g} MB."
