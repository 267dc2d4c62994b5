"""A model that is placed and loaded once, and only after its first prompts have been checked."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model.remote import is_remote
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.endpoint_config import EndpointConfig
from jaxreflect.rollout.endpoints import Endpoints
from jaxreflect.rollout.models import Model
from jaxreflect.rollout.world import World
from jaxreflect.run import models, remote_models, stored_memory
from jaxreflect.run.inference.spelling import Spelling, as_argument
from jaxreflect.run.settings import ModelConfig, Settings
from jaxreflect.run.storage.addresses import find_run
from jaxreflect.run.xla import mappings
from jaxreflect.tasks.problem import Verifier


class _OnDemand(dict[str, Model]):
    """A method's other models. Most serve only its training, and are never opened."""

    def __init__(self, load: Callable[[str], Model]) -> None:
        super().__init__()
        self._load = load

    def __missing__(self, name: str) -> Model:
        return self.setdefault(name, self._load(name))


class LazyModel:
    """All of its calls must have the same `mesh` and `engine` settings.

    Attributes:
      stored: the config of the run that `name` stands for, or an empty one.
      remote: its name, if it is behind an endpoint.
      endpoints: those of the latest call. Calls with the same settings share them, and so one cap.
    """

    def __init__(self, name: str) -> None:
        self.name, self.stored = name, ({} if is_remote(name) else models.stored_run(name)) or {}
        self.remote = origin if is_remote(origin := self.stored.get("model", {}).get("name", name)) else None
        self.endpoints = Endpoints(EndpointConfig())
        self._source: models.Source | None = None
        self._placed: tuple[ModelConfig, Model] | None = None
        self._loaded: Model | None = None
        self._local: dict[str, Model] = {}  # The other models that calls have loaded.

    @functools.cached_property
    def remembered(self) -> stored_memory.Remembered | None:
        """Read once, like the weights, since a run may go on or be deleted. Only a run's policy has one."""
        address = find_run(self.name) if self.stored else None
        return None if address and address.model != POLICY else stored_memory.of_model(self.name)

    def sees(self) -> bool:
        return models.sees(self.remote or self.name, self._source)

    def checker(
        self, settings: Settings, verifier: Verifier, world: World | None = None, spell: Spelling = as_argument
    ) -> Actor:
        """An actor that can build and check prompts, but has no weights."""
        if self.endpoints.config != settings.endpoint:
            self.endpoints = Endpoints(settings.endpoint)
        self.endpoints.take_metrics()  # Those of an earlier call.
        others = _OnDemand(lambda name: self._other(name, settings, spell))
        return Actor(self._policy(settings, spell), verifier, settings.rollout, (settings.seed,), 0, others, (), world)

    def _policy(self, settings: Settings, spell: Spelling) -> Model:
        if self.remote:
            self._require_named_key(settings, "", spell)
            return remote_models.remote_policy(self.remote, settings, self.endpoints)
        if self._source is None:
            models.enable_compilation_cache()
            models.require_writer(source := models.open_source(self.name))
            self._source = source
        if self._placed is None or self._placed[0] != settings.model:  # Other template options need a new tokenizer.
            self._placed = settings.model, models.place(self._source, settings.model, settings.mesh, settings.engine)
        return self._placed[1]

    def _other(self, name: str, settings: Settings, spell: Spelling) -> Model:
        if is_remote(name):
            self._require_named_key(settings, "helper_" * bool(settings.endpoint.helper_url), spell)
            return models.place_helper(name, None, settings, self.endpoints)
        if name not in self._local:
            source = models.open_source(name)
            self._local[name] = models.with_weights(models.place_helper(name, source, settings, self.endpoints), source)
        return self._local[name]

    def _require_named_key(self, settings: Settings, which: str, spell: Spelling) -> None:
        """Or a run from someone else could send any of this machine's variables to any address."""
        stored, given = self.stored.get("endpoint", {}), dataclasses.asdict(settings.endpoint)
        key, url = f"{which}key_variable", f"{which}url"
        if stored.get(key) and not given[key] and given[url] == stored[url]:
            raise UserError(
                f"This run sends a key to {stored[url]}. To allow that, add {spell(f'endpoint.{key}', stored[key])}."
            )

    def with_weights(self, checker: Actor) -> Actor:
        if self.remote:
            return checker
        assert self._source is not None
        self._loaded = self._loaded or models.with_weights(checker.model, self._source)
        mappings.release_programs_above(mappings.WITHIN_A_RUN)  # Each new temperature or size adds programs.
        return dataclasses.replace(checker, model=dataclasses.replace(checker.model, weights=self._loaded.weights))

    def with_others_trained(self, actor: Actor, names: Iterable[str]) -> Actor:
        """With those of the models that the run trained beside its policy."""
        known = [name for name in names if name != POLICY and name in self.stored.get("trained_models", {})]
        weights = {name: actor.others[f"{self.name}:{name}"].weights[POLICY] for name in known}
        return dataclasses.replace(
            actor, model=dataclasses.replace(actor.model, weights={**actor.model.weights, **weights})
        )

    def with_reference(self, actor: Actor, initial_model: str | None) -> Actor:
        """With the weights that the run began from as the snapshot `reference`."""
        if self.remote:
            return actor
        name = initial_model or self.stored.get("model", {}).get("name", self.name)
        weights = {**actor.model.weights, "reference": actor.others[name].weights[POLICY]}
        return dataclasses.replace(actor, model=dataclasses.replace(actor.model, weights=weights))
