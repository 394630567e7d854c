"""Runs `python ARGUMENTS` in a fork of a process that has imported the large libraries, which halves a start.

Gradio, `spaces` and the app are imported only in the fork, since they read the environment as they are imported.
"""

import multiprocessing
import os
import runpy
import sys

_PRELOADED = [
    *("torch", "torch._dynamo", "transformers.modeling_utils", "transformers.processing_utils"),
    *("transformers.models.auto.modeling_auto", "transformers.models.auto.processing_auto"),
    *("pandas", "pyarrow.parquet", "fastapi", "uvicorn", "mcp.server", "httpx", "av"),
]


def _run(arguments, cwd, environment, log):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.path.insert(0, str(cwd))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


def start(arguments, cwd, environment, log):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=_run, args=(list(arguments), cwd, environment, log))
    process.start()
    return process
