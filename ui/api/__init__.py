"""The public API: each endpoint takes one JSON object and returns one."""

from tokenglass.ui.api import causes, changes, learning, logs, models, runs, sets, steering

ENDPOINTS = {
    endpoint.name: endpoint
    for module in (models, runs, causes, steering, learning, sets, changes, logs)
    for endpoint in module.ENDPOINTS
}
