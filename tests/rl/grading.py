from tokenglass.rl.rewards.rules import RULES, Context, Reply


def reward(reply, answer, rule, **context):
    """One rule on a bare text, with 0 where it cannot tell."""
    return RULES[rule].score(Reply(reply, answer, context=Context(**context)), {}) or 0.0
