"""All that is taken from Gradio beyond its documented interface. A test checks each against the version in use."""

from pathlib import Path
from typing import Any

import gradio as gr
from gradio.context import LocalContext
from gradio.utils import get_upload_folder


def sent_with(event: gr.EventData) -> Any:
    """What a component's `trigger` was given."""
    return event._data


def current_request() -> gr.Request | None:
    return LocalContext.request.get(None)


def caller_has_left() -> bool:
    """Gradio closes a generator whose caller is gone, but a plain function has to ask, as `spaces` does too."""
    page, event_id = LocalContext.blocks.get(None), LocalContext.event_id.get(None)
    if page is None or event_id is None:
        return False
    event = page._queue.event_ids_to_events.get(event_id)
    return event is None or not event.alive


def upload_folder() -> Path:
    return Path(get_upload_folder())
