"""Starts the app so that whatever a visitor presses is really computed, and streamed. Opening views stay cached.

With PASS_SECONDS, each pass takes at least that long, so that a tiny model's job can be interrupted.
"""

import os
import time

from tokenglass.runtime.base.tasks import visitor
from tokenglass.runtime.models.network import Network
from tokenglass.service import startup
from tokenglass.ui.command import main


class OnlyForOpening(dict):
    def get(self, key, default):
        asker = visitor.get()
        return default if asker.may_spend and asker.id != "local" else super().get(key, default)


class ForgetfulCache(startup.ResultCache):
    def __init__(self, store):
        super().__init__(store)
        self._finished = OnlyForOpening()


def slowly(*args, forward=Network.forward, **options):
    time.sleep(float(os.getenv("PASS_SECONDS", "0")))
    return forward(*args, **options)


if __name__ == "__main__":
    startup.ResultCache, Network.forward = ForgetfulCache, slowly
    main()
