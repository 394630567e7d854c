"""Every limit, with its default. The owner changes them in the config file's `[limits]` table."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tokenglass.runtime.base.schema import Schema

MAX_SEED = 2**32 - 1
DEFAULT_TURNS = 4
MEGABYTE = 1_000_000
GIGABYTE = 1_000_000_000


class Limits(Schema):
    # Tokens of context, or the model's own if that is lower.
    context_cpu: PositiveInt = 4096
    context_gpu: PositiveInt = 8192
    chat_context_cpu: PositiveInt = 8192
    chat_context_gpu: PositiveInt = 32768
    backward_tokens: PositiveInt = 2048
    # Memory for the rows that go through the model together. More rows take further batches.
    batch_mb_cpu: PositiveFloat = 1500
    batch_mb_gpu: PositiveFloat = 6000

    messages: PositiveInt = 200
    message_chars: PositiveInt = 50_000
    conversation_chars: PositiveInt = 400_000
    raw_chars: PositiveInt = 100_000
    append_chars: PositiveInt = 20_000
    rl_prompt_chars: PositiveInt = 20_000
    answer_chars: PositiveInt = 5000
    assistant_prefix_chars: PositiveInt = 5000

    chat_new_tokens: PositiveInt = 2048
    inspect_new_tokens: PositiveInt = 128
    rollout_new_tokens: PositiveInt = 256
    tool_turns: int = Field(8, ge=DEFAULT_TURNS)  # of the model, in one episode
    tool_result_chars: PositiveInt = 1000
    beams: PositiveInt = 8
    embed_texts: PositiveInt = 16
    pairs: PositiveInt = 32
    answer_tokens: PositiveInt = 1000  # in one list of right or wrong tokens
    circuit_edges: PositiveInt = 200_000
    steering_texts: PositiveInt = 64
    compared_problems: PositiveInt = 32
    checkpoints: NonNegativeInt = 5  # of one training run
    sweep_seconds: PositiveFloat = 30
    attention_cells: PositiveInt = 2048 * 2048

    group_size: PositiveInt = 16
    critic_samples: PositiveInt = 16
    critic_tokens_cpu: PositiveInt = 2400
    critic_tokens_gpu: PositiveInt = 40_000
    epochs: PositiveInt = 16
    train_steps: PositiveInt = 200
    prompts_per_step: PositiveInt = 16
    train_rank: PositiveInt = 64
    reward_parts: PositiveInt = 8
    scored_replies: PositiveInt = 256
    evaluated_problems: PositiveInt = 256
    imported_rollouts: PositiveInt = 64
    imported_tokens: PositiveInt = 32_768  # in all the rollouts of a group

    problems: PositiveInt = 50_000
    set_file_mb: PositiveFloat = 50
    log_rollouts: PositiveInt = 500_000
    log_files: PositiveInt = 2000
    log_mb: PositiveFloat = 400  # unpacked too

    images: PositiveInt = 16
    image_mb: PositiveFloat = 20
    image_megapixels: PositiveFloat = 50
    video_mb: PositiveFloat = 50
    video_seconds: PositiveFloat = 120
    video_frames: PositiveInt = 8
    adapter_mb: PositiveFloat = 200
    adapters: PositiveInt = 4
    adapter_rank: PositiveInt = 4096
    rollout_file_mb: PositiveFloat = 5
    view_file_mb: PositiveFloat = 50
    request_mb: PositiveFloat = 32
    link_chars: PositiveInt = 8000
    post_cards: PositiveInt = 12
    post_card_kb: PositiveFloat = 420
    post_card_seconds: PositiveFloat = 30
    open_model_gb: PositiveFloat = 8
    open_models_disk_gb: PositiveFloat = 24
    lens_mb: PositiveFloat = 600
    lenses_disk_gb: PositiveFloat = 2

    store_mb: PositiveFloat = 3000
    store_seconds: PositiveFloat = 3600
    upload_seconds: PositiveInt = 900
    job_seconds: PositiveFloat = 600
    train_set_seconds: PositiveFloat = 3600
    function_seconds: PositiveFloat = 30  # one call of the owner's function
    turn_seconds: PositiveFloat = 10
    zerogpu_call_seconds: PositiveFloat = 60  # half of an anonymous visitor's day
    zerogpu_train_seconds: PositiveFloat = 40
    shared_replies: PositiveInt = 16
    prefix_cache_mb: NonNegativeFloat = 1000
    jobs_per_visitor: PositiveInt = 8
    waiting_jobs: PositiveInt = 64
