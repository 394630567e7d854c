"""The public API: each endpoint takes one JSON object and returns one."""

from ui.api import learning, models, runs

ENDPOINTS = {endpoint.name: endpoint for module in (models, runs, learning) for endpoint in module.ENDPOINTS}
