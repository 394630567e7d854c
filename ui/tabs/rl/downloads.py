"""The files that the GRPO and PPO tabs give out."""

import json

from tokenglass.rl.export import groups
from tokenglass.rl.export.trainer_configs import trainer_config
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework.tab import Download
from tokenglass.ui.tabs.inputs import known_model
from tokenglass.ui.tabs.rl.state import Experiment


def group_file(state: Experiment) -> Download:
    return Download("group.json", json.dumps(groups.export_group(state.preview()), ensure_ascii=False).encode())


def table_file(state: Experiment) -> Download:
    return Download("tokens.csv", groups.token_table_csv(state.preview()).encode())


def config_text(state: Experiment) -> str:
    model = known_model(state.bar)
    if model is None:
        raise Refusal("The model's layers are not known yet. Run something on it first.")
    return trainer_config(model, state.train_request(), state.settings_for(None)).text


def config_file(state: Experiment) -> Download:
    return Download("grpo_config.py" if state.algorithm == "grpo" else "ppo_verl.sh", config_text(state).encode())
