"""Says, for a run's record, how much of the user's data its models were not given, and why."""

from collections.abc import Iterator

from overopt.pipeline.stages.results import StoredPolicy, StoredReward, Tables


def notes(
    data: Tables, policy: StoredPolicy, labels: Tables, gold: StoredReward, proxy: StoredReward
) -> Iterator[str]:
    config, report = data.stage.config, data.report
    for name, dropped in report["dropped"].items():
        if dropped:  # its reasons may quote the file, and these notes go to wandb
            yield f"{sum(dropped.values()):,} {name} could not be used; overopt-data says why."
    if (most := config.data.max_pairs) and most < (pairs := report.get("pairs_read", 0)):
        yield f"A random {most:,} of the data's {pairs:,} pairs are used (data.max_pairs)."
    if config.labels.source == "data" and config.proxy.is_trained:
        used, offered = labels.report["pairs"], report["rows"]["comparisons"]
        if used < offered:
            yield f"The proxy learns from {used:,} of {offered:,} training pairs (labels.pairs)."
    if count := labels.report.get("unscored"):
        yield f"{count:,} sampled pairs have no label, as gold has no score for one reply."
    if over := report.get("over_context"):
        counts = ", ".join(f"{count:,} {table.replace('_', ' ')}" for table, count in over.items())
        yield f"These do not fit the policy's context, and are left out: {counts}."
    if count := policy.report.get("over_reply_limit"):
        yield f"SFT leaves out {count:,} demonstrations that are over policy.max_reply_tokens."
    if count := policy.report.get("prompts_cut"):
        yield f"In SFT, {count:,} prompts are cut from the left (policy.max_prompt_tokens)."
    prompts = data.all_prompts()
    for role, reward in (("gold", gold.raw), ("proxy", proxy.raw)):
        trained = reward.report
        if count := trained.get("over_context"):
            yield f"{count:,} training pairs are over the {role} model's context, and left out."
        if not config.data.is_toy and (trained.get("prompts_cut") or trained.get("replies_cut")):
            yield (
                f"In training the {role} model, the limits that you set cut "
                f"{trained['prompts_cut']:,} prompts and {trained['replies_cut']:,} replies."
            )
        if count := len(prompts) - len(reward.readable(prompts)):
            yield (
                f"{count:,} of {len(prompts):,} prompts leave the {role} model no room for a "
                "reply, and are left out."
            )
