"""All that is taken from Gradio beyond its documented interface. A test checks each against the version in use.

Gradio is not imported here, so that the endpoints also run where it is not installed.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any


def sent_with(event: Any) -> Any:
    """What a component's `trigger` was given."""
    return event._data


def component_id(component: Any) -> int:
    """By which assets/web/host.js calls its functions. That file speaks Gradio's HTTP protocol itself."""
    return component._id


def _from_context(name: str) -> Any:
    context = sys.modules.get("gradio.context")
    return getattr(context.LocalContext, name).get(None) if context else None


def current_request() -> Any:
    return _from_context("request")


def caller_has_left() -> bool:
    """Gradio closes a generator whose caller is gone, but a plain function has to ask, as `spaces` does too."""
    page = _from_context("blocks")
    event_id = _from_context("event_id")
    if page is None or event_id is None:
        return False
    event = page._queue.event_ids_to_events.get(event_id)
    if event is None or not event.alive:
        return True
    # With newer anyio, a cancelled task waits for its thread, and the event lives as long.
    return any(task.cancelling() for task in list(page._queue._asyncio_tasks) if task.get_name().endswith(event_id))


def upload_folder() -> Path:
    return Path(os.getenv("GRADIO_TEMP_DIR") or (Path(tempfile.gettempdir()) / "gradio").resolve())


def describe_request(page: Any, endpoint: Any, json_schema: dict[str, Any]) -> None:
    """`gr.api` makes a schema from type hints alone, which has no defaults, ranges or descriptions."""
    page.fns[endpoint["id"]].inputs[0]._api_info = json_schema
