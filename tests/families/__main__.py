"""`make families`: every check on a tiny model of every causal language model class. Fails if a result is wrong."""

import sys
import tempfile
import warnings
from collections import Counter

import torch
import transformers

from tests.families import building, checks
from tokenglass.runtime.base.config import Config, ModelSpec
from tokenglass.service.startup import start


def sweep(families):
    counts, by_family = {check.__name__: Counter() for check in checks.CHECKS}, Counter()
    for family in families:
        with tempfile.TemporaryDirectory() as folder:
            try:
                plain = building.save(building.small_config(family), folder)
            except building.CannotBuild as failure:
                by_family["not built"] += 1
                print(f"{family}: not built: {failure}", flush=True)
                continue
            start(Config(models=[ModelSpec(id=family, source=folder, device="cpu")]))
            verdicts = {check.__name__: checks.verdict(check, family, plain) for check in checks.CHECKS}
        reasons = {}
        for name, (kind, reason) in verdicts.items():
            counts[name][kind] += 1
            if reason:
                reasons.setdefault((kind, reason), []).append(name)
        kinds = {kind for kind, _ in verdicts.values()}
        by_family["wrong" if "wrong" in kinds else "partly refused" if len(kinds) > 1 else kinds.pop()] += 1
        for (kind, reason), names in reasons.items():
            print(f"{family}: {', '.join(names)}: {kind}: {reason}", flush=True)
    print("\n| Result | Right | Refused | Wrong |\n|---|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count['right']} | {count['refused']} | {count['wrong']} |")
    print(f"\n{len(families)} classes:", ", ".join(f"{count} {kind}" for kind, count in by_family.most_common()))
    return by_family["wrong"]


if __name__ == "__main__":
    torch.set_num_threads(1)  # these models are too small to share out, and a busy second core would stall them
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    sys.exit(bool(sweep(sys.argv[1:] or building.FAMILIES)))
