"""In place of verl.trainer.main_ppo: composes its config, scores any replies, and writes found.json.

It runs in the project's folder and environment. Importing verl would need torch and Ray, so only its files are used.
"""

import json
import runpy
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import hydra
from omegaconf import OmegaConf
from pyarrow import parquet


def scored(verl: Path, config: Any, replies: list[str]) -> list[dict[str, Any]]:
    import datasets  # late, since it is slow

    load = runpy.run_path(str(verl / "utils" / "import_utils.py"))["load_extern_object"]
    compute_score = load(config.reward.custom_reward_function.path, config.reward.custom_reward_function.name)
    rows = datasets.Dataset.from_parquet(config.data.train_files, cache_dir="cache")
    return [
        {
            "index": index,
            "reply": reply,
            "result": compute_score(
                data_source=row[config.data.reward_fn_key],
                solution_str=reply,
                ground_truth=row["reward_model"]["ground_truth"],
                extra_info=row["extra_info"] | {"num_turns": 2, "rollout_reward_scores": {}},
            ),
        }
        for index, row in {row["extra_info"]["index"]: row for row in rows}.items()
        for reply in replies
    ]


def main() -> None:
    verl = Path(str(metadata.distribution("verl").locate_file("verl")))
    with hydra.initialize_config_dir(str(verl / "trainer" / "config"), version_base=None):
        config = hydra.compose("ppo_trainer", sys.argv[1:])
    replies = json.loads(Path("replies.json").read_text(encoding="utf-8"))
    found = {
        "config": OmegaConf.to_container(config, resolve=True),
        "rows": parquet.read_metadata(config.data.train_files).num_rows,
        "scored": scored(verl, config, replies) if replies else [],
    }
    Path("found.json").write_text(json.dumps(found), encoding="utf-8")


if __name__ == "__main__":
    main()
