"""The public API: each endpoint takes one JSON object and returns one."""

from ui.api import learning, logs, models, runs, sets

ENDPOINTS = {
    endpoint.name: endpoint for module in (models, runs, learning, sets, logs) for endpoint in module.ENDPOINTS
}
