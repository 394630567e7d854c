"""The `tokenglass` command."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["report"]:
        from tokenglass.ui import report  # late, as below

        report.main(arguments[1:])
    else:
        _serve(arguments)


def _serve(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "tokenglass",
        description="Chat with a language model, look inside it, reward it.",
        epilog="`tokenglass report PATH` prints the diagnosis of a training run, and starts no server.",
    )
    parser.add_argument("--model", action="append", help="a Hub id or a folder; repeat it for several, default first")
    parser.add_argument("--port", type=int, help="default: GRADIO_SERVER_PORT, or the first free one from 7860")
    parser.add_argument("--host", help="default: GRADIO_SERVER_NAME, or 127.0.0.1")
    parser.add_argument("--config", help="a TOML file; default: TOKENGLASS_CONFIG")
    parser.add_argument("--logs", metavar="FOLDER", help="a trainer's output folder, to open and follow in Logs")
    parser.add_argument(
        "--reward", action="append", metavar="FILE.py:NAME", help="a reward function with TRL's signature; repeat it"
    )
    parser.add_argument("--share-source", action="store_true", help="let exported projects hold those files")
    parser.add_argument(
        "--tool", action="append", metavar="FILE.py:NAME", help="a function that models may call; repeat it"
    )
    options = parser.parse_args(arguments)

    # oneDNN keeps a plan for each shape of product, and so for each length of text. Its default of 1,024 takes 500 MB.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")

    # Imported late, so that --help answers at once. The libraries' objects live for good, and going through them in
    # every full collection would stall all visitors for a fifth of a second.
    gc.disable()
    from tokenglass.runtime.base.config import load_config
    from tokenglass.runtime.base.errors import Refusal
    from tokenglass.service.startup import start
    from tokenglass.ui.page import serve

    gc.freeze()
    gc.enable()

    try:
        config = load_config(
            options.config, options.model or (), options.logs, options.reward or (), options.tool or ()
        )
        config.share_source |= options.share_source
        start(config)
        serve(server_name=options.host, server_port=options.port)
    except Refusal as refusal:
        sys.exit(refusal.message)
