"""Where the reward comes from. With any source but the verifier, its verdicts reach only the logs."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Load, Snapshot, State
from jaxreflect.methods.parts import consistency, judges, paraphrases, ratings, reference_reward, votes
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Row, hints
from jaxreflect.tasks.problem import can_grade

Source = Literal["verifier", "majority", "cross_vote", "soft_votes", "consistency", "reference", "judge"]


@dataclasses.dataclass(frozen=True)
class RewardOptions(
    ratings.RatingOptions, reference_reward.ReferenceOptions, consistency.ConsistencyOptions, votes.VoteOptions
):
    """Where the reward comes from."""

    reward: Source = option(
        "verifier",
        "The verifier; with no labels, the group's majority, a paraphrase's (cross_vote), soft_votes, the steps' "
        "consistency or a judge; or the likelihood of the reference.",
    )


def is_label_free(options: RewardOptions) -> bool:
    return options.reward not in ("verifier", "reference")


def tells_right(options: RewardOptions) -> bool:
    """Whether some answers count as right. Without labels, those are the ones that the source likes best."""
    return options.reward != "reference"


def rewarded_groups(
    actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State, options: RewardOptions
) -> list[Group]:
    """Samples and rewards a group of each size."""
    if options.reward == "verifier":
        return actor.attempt(problems, sizes)
    if options.reward == "reference":
        return reference_reward.by_reference(actor, problems, sizes, options)
    # A teacher or a coach then finds no label. The columns stay, for the parts that are told which to read.
    problems = [dataclasses.replace(p, answer=None, solution=None, target=None, raw_answer=None) for p in problems]
    if options.reward == "judge":
        return ratings.rated_groups(actor, problems, sizes, options)
    if options.reward == "cross_vote":
        return votes.by_cross_vote(actor, problems, sizes, state, options)
    polls = votes.take_polls(actor, problems, sizes, options)
    if options.reward == "majority":
        return [votes.by_majority(poll, options) for poll in polls]
    if options.reward == "consistency":
        return consistency.by_consistency(actor, polls, options)
    return votes.by_soft_votes(actor, polls, state, options)


def with_verdicts_logged(
    actor: Actor, rows: Sequence[Row], problems: Sequence[Problem], options: RewardOptions
) -> Sequence[Row]:
    """The finished rows, whose notes for the log have the verifier's verdict in place of the source's."""
    return rows if options.reward == "verifier" else with_true_verdicts(actor, rows, problems)


def with_true_verdicts(actor: Actor, rows: Sequence[Row], problems: Sequence[Problem]) -> list[Row]:
    """For attempts that the model itself has rewarded: logs that as `self_reward`, beside the verifier's accuracy."""
    gradable = {problem.id: problem for problem in problems if can_grade(actor.verifier, problem)}
    attempts = [row for row in rows if row.role == "attempt"]
    actor.note("self_reward", *(row.reward for row in attempts if row.reward is not None))
    logs = [row.notes for row in attempts if row.notes["problem"] in gradable]
    graded = actor.grade([gradable[log["problem"]] for log in logs], [actor.drawn[log["sample"]] for log in logs])
    truths = {response.sample.number: response.row("attempt", None).notes for response in graded}

    def logged(row: Row) -> Row:
        truth, keys = truths.get(row.notes.get("sample"), {}), ("correct", "score", "feedback", "error")
        return row.replace(notes={**row.notes, **{key: truth.get(key) for key in keys}})

    return [logged(row) for row in rows]


def check_options(options: RewardOptions) -> None:
    if options.reward == "judge":
        ratings.check_options(options)
    hints.check_fields("method.paraphrase_prompt", options.paraphrase_prompt, needed=["problem"])
    hints.check_fields("method.answer_cue", options.answer_cue, needed=["answer"])
    hints.check_fields("method.reference_form", options.reference_form, needed=["answer"])


def check_rollout(rollout: Rollout, options: RewardOptions) -> None:
    faults = {
        f"method.reward={options.reward} needs answers that differ. Raise rollout.group_size or its temperature.": (
            options.reward != "verifier" and (rollout.group_size == 1 or not rollout.temperature)
        ),
        f"No group of {rollout.group_size} can reach method.min_votes, so all would be penalised. Lower that key.": (
            options.reward == "soft_votes" and options.min_votes > rollout.group_size
        ),
    }
    refuse(faults)


def check_problem(actor: Actor, problem: Problem, options: RewardOptions) -> None:
    if options.reward == "cross_vote":
        paraphrases.check_problem(actor, problem, options)
    if options.reward == "reference":
        reference_reward.check_problem(actor, problem, options)
    if options.reward == "judge":
        ratings.check_problem(actor, problem, options)


def other_models(options: RewardOptions) -> list[str]:
    return judges.other_models(options) if options.reward == "judge" else []


def snapshots(options: RewardOptions) -> dict[str, Snapshot]:
    if options.reward == "reference":
        return reference_reward.snapshots(options)
    if options.reward == "judge":
        return judges.snapshots(options)
    return {"reference": Snapshot()} if options.reward == "soft_votes" and options.weighs_problems else {}


def samples_per_step(rollout: Rollout, options: RewardOptions) -> int:
    return rollout.prompts * rollout.group_size * (2 if options.reward == "cross_vote" else 1)


def loads(rollout: Rollout, prompt_tokens: int, options: RewardOptions) -> list[Load]:
    """The attempts come first."""
    groups = samples_per_step(rollout, options) // rollout.group_size
    attempt = Load("attempt", groups, rollout.group_size, prompt_tokens, rollout.max_new_tokens)
    if options.reward == "cross_vote" and options.paraphrase_column is None:
        request = hints.size(options.paraphrase_prompt, problem=prompt_tokens)
        writing = Load("paraphrase", rollout.prompts, 1, request, options.paraphrase_tokens, trained=False)
        return [attempt._replace(context_tokens=prompt_tokens + options.paraphrase_tokens), writing]
    if options.reward == "judge":
        return [attempt, *ratings.loads(groups * rollout.group_size, prompt_tokens, rollout.max_new_tokens, options)]
    if options.reward == "consistency":
        return [attempt, consistency.load(rollout, prompt_tokens, options)]
    return [attempt, reference_reward.load(rollout, prompt_tokens)] if options.reward == "reference" else [attempt]
