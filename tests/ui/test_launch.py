"""A start that fails leaves nothing running."""

import gc
import socket

import pytest

from tokenglass.service.services import services
from tokenglass.ui import page
from tokenglass.ui.command import main


def test_the_server_stops_when_gradios_own_check_fails(monkeypatch):
    warmed = []
    monkeypatch.setattr(page.opening, "prepare", lambda: None)
    monkeypatch.setattr(page.opening, "warm_up", lambda: warmed.append(True))
    monkeypatch.setattr("tokenglass.service.startup.start", lambda _: None)
    monkeypatch.setattr(page.work, "keep_on_disk", lambda: None)
    monkeypatch.setattr(services.catalogue, "prepare", lambda: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr("gradio.networking.url_ok", lambda _: False)
    monkeypatch.setenv("GRADIO_MCP_SERVER", "false")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with pytest.raises(SystemExit, match="Cannot serve: When localhost is not accessible"):
        main(["--port", str(port)])
    assert not warmed
    socket.create_server(("127.0.0.1", port)).close()  # the port is free again
