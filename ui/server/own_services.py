"""Gives the requests to a wrapped model's page that model's services."""

from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.runtime.base.config import own_config
from tokenglass.service.services import Services, own_services


class WithServices:
    """Gradio starts its queue from a request too, so the jobs in it inherit the same context."""

    def __init__(self, app: ASGIApp, own: Services | None) -> None:
        self._app = app
        self._own = own

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._own is not None:
            own_services.set(self._own)
            own_config.set(self._own.config)
        await self._app(scope, receive, send)
