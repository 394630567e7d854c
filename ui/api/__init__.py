"""The public API: each endpoint takes one JSON object and returns one."""

from ui.api import causes, learning, logs, models, runs, sets

ENDPOINTS = {
    endpoint.name: endpoint for module in (models, runs, causes, learning, sets, logs) for endpoint in module.ENDPOINTS
}
