"""What the store holds, by its id. One that is gone is refused with the way to make it again."""

from tokenglass.rl.group import Group
from tokenglass.rl.logs.record import Log
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.generation.embeddings import Embeddings
from tokenglass.runtime.generation.media import Media
from tokenglass.runtime.layers.record import Trace
from tokenglass.service.services import services


def get_media(media_id: str) -> Media:
    return services.store.get(media_id, Media, "media", "Upload it again; a URL or a path is never read", "expired")


def keep_media(media: Media) -> str:
    return services.store.put(media, irreplaceable=True)


def get_run(run_id: str) -> Run:
    return services.store.get(run_id, Run, "run_id", "Run /analyze again", "rerun")


def get_trace(trace_id: str) -> Trace:
    return services.store.get(trace_id, Trace, "trace_id", "Run /trace again", "rerun")


def get_embeddings(embeddings_id: str) -> Embeddings:
    return services.store.get(embeddings_id, Embeddings, "texts", "Run /embed again", "rerun")


def get_group(group_id: str) -> Group:
    return services.store.get(group_id, Group, "group_id", "Run /rollouts or /import_group again", "rerun")


def keep_log(log: Log, log_id: str | None = None) -> str:
    return services.store.put(log, log_id, irreplaceable=True)


def get_log(log_id: str) -> Log:
    return services.store.get(log_id, Log, "log_id", "Upload it again", "rerun")


def keep_set(problems: ProblemSet) -> str:
    return services.store.put(problems, irreplaceable=True)


def get_set(set_id: str) -> ProblemSet:
    return services.store.get(set_id, ProblemSet, "set_id", "Run /import_set or /upload_set again", "rerun")
