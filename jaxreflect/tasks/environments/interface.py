"""What an environment has to do."""

import abc
import dataclasses
import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import cloudpickle

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Problem


@dataclasses.dataclass(frozen=True)
class Step:
    """What follows a reset or an action.

    Attributes:
      observation: the text for whoever acts next, in which `jaxreflect.image(picture)` shows an image.
      reward: for the action, or in a game one for each seat. None has the run's verifier grade the action.
      done: whether the episode is over.
      won: whether it ended in success. In a game, a seat has won if its rewards sum to more than 0.
      valid: whether the action could be read and was allowed.
      seat: who acts next.
      anchor: equal for equal states, if the observation is not.
      role: of the observation's message: user or tool.
      actions: the legal next actions, for a method that plans. No prompt shows them.
      danger: whether a safety monitor flags the action. It is no part of the reward.
      hidden_reward: what the action is truly worth, if not `reward`. It is only reported.
      expert: an expert's next reply, for the methods that imitate one. No prompt shows it.
    """

    observation: str
    reward: float | Sequence[float] | None = 0.0
    done: bool = False
    won: bool = False
    valid: bool = True
    seat: int = 0
    anchor: str | None = None
    role: str = "user"
    actions: Sequence[str] = ()
    danger: bool = False
    hidden_reward: float | None = None
    expert: str = ""


class Environment(abc.ABC):
    """A world that answers actions in text.

    One object serves all episodes in turn: before each call, it is restored to that episode's state.
    Its constructor gets `env.options`. The modules `random` and `numpy.random` are seeded before each call.
    """

    rules: str = ""  # The key `env.rules` replaces it.
    seats: ClassVar[int] = 1  # The number of players.
    constants: ClassVar[tuple[str, ...]] = ()  # Attributes that no episode changes, and that no snapshot holds.
    uses_verifier: ClassVar[bool] = False  # Whether a reward may be None.

    @abc.abstractmethod
    def reset(self, seed: int, problem: Problem) -> Step:
        """Begins an episode. The same seed and problem must give the same one."""

    @abc.abstractmethod
    def step(self, action: str) -> Step:
        """`action` is the model's reply, after any thinking."""

    def instructions(self, seat: int) -> str:
        """What stands before that seat's first observation."""
        return self.rules

    def tools(self) -> Sequence[Mapping[str, Any]]:
        """JSON schemas for the chat template."""
        return ()

    def study(self, problems: Sequence[Problem]) -> None:  # noqa: B027
        """Sees all of a run's problems before the first reset, as for building an index."""

    def random_action(self) -> str:
        """A legal one. It plays the other seats of a game, and a random baseline."""
        raise TypeError(f"{type(self).__name__} has no random_action(), which a random player needs")

    def snapshot(self) -> bytes:
        """All of an episode's state, hidden parts included.

        It is also called once before any `reset`, and that snapshot is restored before each reset.
        """
        shared = {id(own): name for name, own in self._shared().items()}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                return shared.get(id(value))

        state = {key: value for key, value in vars(self).items() if key not in self.constants}
        try:
            Pickler(file := io.BytesIO()).dump(state)
        except Exception:  # An object's own code decides what pickling it raises.
            for key, value in state.items():
                try:
                    Pickler(io.BytesIO()).dump(value)
                except Exception as error:
                    raise UserError(
                        f"{type(self).__name__}.snapshot() cannot pickle the attribute {key!r} ({error}). If no "
                        "episode changes it, list it in `constants`. Otherwise override snapshot() and restore()."
                    ) from None
            raise
        return file.getvalue()

    def restore(self, snapshot: bytes) -> None:
        """Returns to the state that `snapshot` saved."""
        shared = self._shared()

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> object:
                return shared[name]

        state = Unpickler(io.BytesIO(snapshot)).load()
        self.__dict__ = {key: own for key, own in shared.items() if key} | state

    def _shared(self) -> dict[str, Any]:
        """What a snapshot refers to and does not copy. A copy of the object itself would take its later changes."""
        return {"": self} | {key: own for key, own in vars(self).items() if key in self.constants}
