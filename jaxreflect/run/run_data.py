"""A run's problems and its place in them, as a new run, a resume or a fork finds them."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence

from jaxreflect.errors import UserError
from jaxreflect.run.problems import fingerprint, holds_out_rows, load_sets, subset, without_weights
from jaxreflect.run.settings import Resolved, Settings
from jaxreflect.run.storage.directory import changed_keys
from jaxreflect.run.storage.history import Past
from jaxreflect.tasks.problem import Problem

logger = logging.getLogger(__name__)

Sets = tuple[Sequence[Problem], Mapping[str, Sequence[Problem]]]


@dataclasses.dataclass(frozen=True)
class RunData:
    """The problems of a run. `held_out` and `offset` are as in its `History`.

    Attributes:
      is_new: whether a fork has other training problems, or other weights for them, than its origin.
    """

    train: Sequence[Problem]
    sets: Mapping[str, Sequence[Problem]]
    fingerprint: str
    train_fingerprint: str
    held_out: int
    offset: int = 0
    is_new: bool = False

    def steps(self, settings: Settings) -> int:
        """The run's last step, which `epochs` decides if it is set."""
        if settings.epochs is None:
            return settings.steps
        count = round(settings.epochs * len(self.train), 6)  # 0.7 * 10 must not come to a little more than 7.
        return max(math.ceil((count - self.offset) / settings.rollout.prompts), 1)


def open_data(config: Resolved, may_hold_out: bool, past: Past | None = None) -> RunData:
    """Raises a UserError if a resume would train on other problems than before."""
    settings = config.settings
    changed = changed_keys(past.stored, config.record(), config.defaults()) if past else {}
    held_out = 0 if settings.data.eval else settings.eval.problems
    keeps_data = past and not any(key.startswith(("data.train", "data.columns.")) for key in changed)
    begun_with = past.stored.get("data_fingerprint") if past and keeps_data else None
    if past and "data.train" not in changed and held_out != past.history.held_out:
        held_out = past.history.held_out
        train, sets = _split_as_begun(settings, held_out, may_hold_out, begun_with)
    else:
        train, sets = load_sets(settings.data, settings.eval, may_hold_out, begun_with)
    if settings.eval.problems and not (sets or may_hold_out):
        logger.info("This method needs no verifier, so nothing is held out. Set data.eval for an evaluation")
    data = RunData(train, sets, fingerprint([train, *sets.values()]), fingerprint([train]), held_out)
    if past is None:
        return data

    picks_others = bool(changed.keys() & {"data.eval", "eval.problems"})
    is_same = data.fingerprint == past.stored.get("data_fingerprint")
    if not is_same and (picks_others or past.fork_step):
        is_same = _trained_on(past, data, settings, may_hold_out, changed)
    if past.fork_step is None:
        if not is_same:
            raise UserError(
                f"The data has changed since the run in {past.run.path} began. Restore it to resume, or go on with "
                f"the new data in a fork: train --from {past.run.path} --workdir NEW."
            )
        return dataclasses.replace(data, offset=past.history.data_offset)
    same_rows = is_same or without_weights(data.train_fingerprint) == without_weights(
        past.history.train_fingerprint or ""
    )
    if not same_rows and held_out and may_hold_out and holds_out_rows(settings.data):
        logger.warning(
            "The rows are held out afresh, so the origin may have trained on some. To be sure, set data.eval"
        )
    # A fork takes up the same problems where its origin stood, and other problems at their beginning.
    position = past.fork_step * past.stored["rollout"]["prompts"] + past.history.data_offset if is_same else 0
    return dataclasses.replace(data, offset=position - past.fork_step * settings.rollout.prompts, is_new=not is_same)


def _split_as_begun(settings: Settings, held_out: int, may_hold_out: bool, begun_with: str | None) -> Sets:
    """A change to the evaluation moves no row into or out of the training set."""
    begun = dataclasses.replace(settings.data, eval=()), dataclasses.replace(settings.eval, problems=held_out)
    train, sets = load_sets(*begun, may_hold_out, begun_with)
    tests = load_sets(settings.data, settings.eval, False, begun_with)[1]
    if settings.data.eval or not settings.eval.problems:
        return train, tests
    if may_hold_out and not (sets or tests):
        raise UserError("This run has trained on every row, so none can be held out now. Set data.eval.")
    held = {name: problems for name, problems in sets.items() if name not in tests}
    if held and settings.eval.problems > held_out:
        count = sum(map(len, held.values()))
        logger.warning("The run has trained on all rows but %d, so only those are evaluated", count)
    return train, {name: tests.get(name) or subset(held[name], settings.eval.problems) for name in {**sets, **tests}}


def _trained_on(
    past: Past, data: RunData, settings: Settings, may_hold_out: bool, changed: Mapping[str, object]
) -> bool:
    if past.history.train_fingerprint:
        return past.history.train_fingerprint == data.train_fingerprint
    if any(key.startswith("data.") and key != "data.eval" for key in changed):
        return False
    # The first release hashed all sets together, so its evaluation sets have to be read again.
    then = dataclasses.replace(settings.data, eval=tuple(past.stored["data"]["eval"]))
    evaluation = dataclasses.replace(settings.eval, problems=past.stored["eval"]["problems"])
    sets = load_sets(then, evaluation, may_hold_out=may_hold_out)[1]
    return fingerprint([data.train, *sets.values()]) == past.stored.get("data_fingerprint")
