"""Assembles the page and serves it."""

import os
import threading
from pathlib import Path
from typing import Any

import gradio as gr
import plotly
import transformers
from huggingface_hub.utils import disable_progress_bars
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from tokenglass.rl.rewards import classifier
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.schema import Json
from tokenglass.service.services import own_services, services
from tokenglass.ui import bar, opening
from tokenglass.ui.api import routes
from tokenglass.ui.framework import panel
from tokenglass.ui.server import bundling, work
from tokenglass.ui.server.assets import ASSETS, read_asset
from tokenglass.ui.server.body_limit import BodyLimit
from tokenglass.ui.server.head import OwnHead
from tokenglass.ui.server.light_page import LightPage
from tokenglass.ui.server.own_services import WithServices
from tokenglass.ui.sharing import dialog, forgetting
from tokenglass.ui.tabs.registry import TABS

_UPLOAD_SWEEP_SECONDS = 20
_THREADS = 256  # mostly asleep: each waiting visitor has one


def build() -> tuple[gr.Blocks, dict[str, Json]]:
    """The page, and how an embed reaches each of its panels."""
    with gr.Blocks(
        title="Tokenglass",
        fill_width=True,
        analytics_enabled=False,
        delete_cache=(_UPLOAD_SWEEP_SECONDS, services.limits.upload_seconds),
    ) as page:
        calls = (opening.boot, dialog.share, dialog.save, dialog.numbers, forgetting.forget)
        panels = {"bar": panel.mount(bar.TAB, *calls)} | {name: panel.mount(tab) for name, tab in TABS.items()}
        routes.register(page)
    return page.queue(max_size=_THREADS), panels  # on ZeroGPU the default is 1


def serve(**options: Any) -> None:
    """Run the app until it is interrupted. `options` go to Gradio's `launch`."""
    transformers.logging.disable_progress_bar()
    disable_progress_bars()
    work.keep_on_disk()
    services.catalogue.prepare()
    classifier.preload()
    opening.prepare()
    page = launch(options)
    # Not before: a process cannot end while its model works.
    threading.Thread(target=opening.warm_up, name="warm-up", daemon=True).start()
    page.block_thread()


def launch(options: dict[str, Any]) -> gr.Blocks:
    """Serves the services in force, and returns at once."""
    page, panels = build()
    try:
        _launch(page, panels, options)
    except Exception as error:
        # Gradio checks its server only once that runs, and leaves it running if the check fails.
        page.close(verbose=False)
        raise Refusal(f"Cannot serve: {summary(error)}") from error
    return page


def _launch(page: gr.Blocks, panels: dict[str, Json], options: dict[str, Any]) -> None:
    mounts = [
        bundling.route("page.js"),
        bundling.route("light.js"),
        Mount("/tokenglass/web", StaticFiles(directory=ASSETS / "web")),
        Mount("/tokenglass/plotly", StaticFiles(directory=Path(plotly.__file__).parent / "package_data")),
    ]
    most = max(
        services.limits.adapter_mb,
        services.limits.video_mb,
        services.limits.image_mb,
        services.limits.view_file_mb,
        services.limits.log_mb,
        services.limits.set_file_mb,
    )
    middleware = [
        Middleware(WithServices, own_services.get()),
        Middleware(BodyLimit),
        Middleware(LightPage, panels),
        Middleware(OwnHead),
    ]
    options = {"mcp_server": os.getenv("GRADIO_MCP_SERVER", "true").lower() == "true"} | options
    page.launch(
        theme=gr.themes.Base(
            primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
        ),
        css=read_asset("page.css"),
        favicon_path=ASSETS / "icon.svg",
        app_kwargs={"routes": mounts, "middleware": middleware},
        max_file_size=int(most * MEGABYTE),
        max_threads=_THREADS,
        state_session_capacity=_THREADS,  # Gradio would keep 10,000 copies of its config, and we have no state there
        footer_links=["api"],
        run_history=False,  # it would pile prompts and figures up in the browser's storage
        ssr_mode=False,
        prevent_thread_lock=True,
        **options,
    )
