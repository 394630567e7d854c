"""Groups as requests: sampled, scored from texts, or imported as numbers."""

from dataclasses import replace
from typing import Any

from tokenglass.rl.critics import monte_carlo, pretrained
from tokenglass.rl.export.groups import given_rollout
from tokenglass.rl.group import Group, Policy, Problem, Rollout, Source
from tokenglass.rl.requests import ImportRequest, Question, RolloutsRequest, Row, Setup
from tokenglass.rl.rollouts import GroupJob
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.generation.prompts import require_room
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.runtime.tools.toolbox import Toolbox, own_tokens
from tokenglass.service import gpu
from tokenglass.service.lookup import resolve
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services


def source_of(model: Model, setup: Setup, max_new_tokens: int) -> Source:
    if not setup.prefix.strip():
        raise Refusal("the prompt is empty. Type some text.", field="prefix")
    prompt = prepare(model, setup.prompt())
    require_room(len(prompt), max_new_tokens, model.context)
    policy = Policy(resolve(model, setup), float(setup.temperature))
    return Source(Problem(prompt, setup.answer or "", context=setup.context()), policy, setup.seed)


def question_of(setup: Setup) -> dict[str, Any]:
    unused = {"answer"} if setup.tools else {"answer", "tools", "max_turns"}
    return setup.model_dump(include=set(Question.model_fields) - unused) | {"temperature": float(setup.temperature)}


def _job(model: Model, setup: Setup, size: int, max_new_tokens: int) -> GroupJob:
    source = source_of(model, setup, max_new_tokens)
    if setup.critic_samples:
        monte_carlo.require_one_turn(source)
    return GroupJob(
        model=model.id,
        source=source,
        size=size,
        max_new_tokens=max_new_tokens,
        critic_samples=setup.critic_samples,
        question=question_of(setup),
    )


def rollouts(request: RolloutsRequest) -> Task[Kept[Group]]:
    model = yield from services.catalogue.choose(request.model)
    length = request.max_new_tokens
    job = _job(model, request, request.group_size, length)
    kept = yield from services.cache.once(job, Group, _make(job))
    # A share link asks for these very tokens to be scored.
    ids = tuple(rollout.ids for rollout in kept.record.rollouts)
    services.cache.remember(replace(job, completions=ids, rewards=(None,) * len(ids)), kept.id)
    return kept


def score_completions(request: ImportRequest) -> Task[Kept[Group]]:
    model = yield from services.catalogue.choose(request.model)
    most = request.max_new_tokens or model.context
    tools = toolbox_of(model, request)
    completions = tuple(
        completion_ids(model, row, f"rollouts[{at}]", most, tools) for at, row in enumerate(request.rollouts)
    )
    check_group_size(sum(map(len, completions)))
    length = request.max_new_tokens or max(own_tokens(tools, ids) for ids in completions)
    rewards = tuple(row.reward for row in request.rollouts)
    job = replace(_job(model, request, len(completions), length), completions=completions, rewards=rewards)
    require_room(len(job.source.problem.prompt), max(map(len, completions)), model.context)
    return (yield from services.cache.once(job, Group, _make(job)))


def check_group_size(tokens: int) -> None:
    if tokens > services.limits.imported_tokens:
        raise Refusal(f"{tokens:,} tokens in all; the limit is {services.limits.imported_tokens:,}.", field="rollouts")


def _make(job: GroupJob) -> Task[Group]:
    group = yield from gpu.run(job)
    if critic := services.config.critic:
        return (
            yield from services.queue.run(
                pretrained.with_values(group, job.source.problem.prompt.text, critic.model, critic.revision)
            )
        )
    return group


def toolbox_of(model: Model, question: Question) -> Toolbox | None:
    return Toolbox.of(model, question.tools, question.max_turns, question.thinking) if question.tools else None


def completion_ids(model: Model, row: Row, name: str, most: int, tools: Toolbox | None = None) -> tuple[int, ...]:
    """`most` counts the model's own."""
    if row.token_ids is not None:
        ids = tuple(row.token_ids)
        model.vocabulary.check(ids, f"{name}.token_ids")
    elif row.text is not None:
        ids = model.vocabulary.encode_continuation(row.text)
        end = model.vocabulary.tokenizer.eos_token_id
        if row.ended and end is not None:
            ids += (end,)
    else:
        raise Refusal("give its text to have it scored, or its reward and logp.", field=name)
    if not ids:
        raise Refusal("it is empty.", field=f"{name}.text")
    if not tools and model.end_ids.intersection(ids[:-1]):
        raise Refusal("nothing may follow an end token.", field=name)
    if (length := own_tokens(tools, ids)) > most:
        raise Refusal(
            f"{length:,} tokens; the limit (max_new_tokens) is {most:,}.",
            field=name,
            on_page=f"{length:,} tokens; “Length” allows {most:,}.",
        )
    return ids


def import_group(request: ImportRequest) -> Task[Kept[Group]]:
    """Rows with log-probabilities are taken as they are. Rows with only text are scored by the model."""
    if request.prefix and all(row.logp is None for row in request.rollouts):
        return (yield from score_completions(request))
    rollouts = tuple(given_rollout(row, f"rollouts[{index}]", request) for index, row in enumerate(request.rollouts))
    check_group_size(sum(len(rollout.tokens) for rollout in rollouts))
    longest = max(len(rollout.own_ids) for rollout in rollouts)
    length = request.max_new_tokens or longest
    question = question_of(request) if request.prefix else {}
    source = yield from _usable_source(request, rollouts, length)
    group = Group(rollouts, length, request.answer or "", source, question=question)
    return Kept(services.store.put(group), group)


def _usable_source(request: ImportRequest, rollouts: tuple[Rollout, ...], length: int) -> Task[Source | None]:
    """Numbers can be trained on where they come with a prompt, an offered model, and that model's own tokens."""
    if not request.prefix.strip() or request.model not in services.catalogue.offered_ids():
        return None
    model = yield from services.catalogue.choose(request.model)
    if not all(0 <= token.id < model.vocabulary.size for rollout in rollouts for token in rollout.tokens):
        return None
    try:
        source = source_of(model, request, length)
    except Refusal:  # the numbers need no model, so they still open; the page offers to score their texts
        return None
    for rollout in rollouts:
        spelled = model.vocabulary.spell(rollout.ids, after=source.problem.prompt.encoded.ids)
        if [token.text for token in spelled] != [token.text for token in rollout.tokens]:
            return None
    return source
