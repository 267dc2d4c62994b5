"""TextArena's games (Guertler et al., 2025), with the boards and rewards that the agent papers use."""

import abc
import importlib
import itertools
import math
import random
import re
from typing import Any, ClassVar

from jaxreflect.errors import UserError
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Problem

_DIRECTIONS = ("left", "down", "right", "up")  # Neighbours are at right angles.
_DIRECTION = re.compile(rf"\b({'|'.join(_DIRECTIONS)})\b", re.IGNORECASE)


def _begin(name: str, players: int, seed: int, **options: Any) -> Any:
    try:
        module = importlib.import_module(f"textarena.envs.{name}.env")
    except ImportError:
        raise UserError("It needs TextArena. Install it with: pip install 'jaxreflect[games]'") from None
    game = getattr(module, f"{name}Env")(**options)
    game.reset(players, seed)
    game.state.error_allowance = game.state.max_turns = game.max_turns = math.inf  # The limits are the run's.
    return game


def _chosen(action: str) -> str:
    """What stands in a reply's last square brackets, or else all of it."""
    return [action, *re.findall(r"\[([^\[\]]*)\]", action)][-1]


class _Walking(Environment):
    """A turn has up to `moves` directions."""

    moves: int

    @abc.abstractmethod
    def board(self) -> str:
        """The position, as the player sees it."""

    @abc.abstractmethod
    def walk(self, direction: str) -> tuple[float, bool, bool]:
        """The reward, whether the episode is over, and whether it is won."""

    def instructions(self, seat: int) -> str:
        form = "one move, as in [up]" if self.moves == 1 else f"up to {self.moves} moves, as in [up left]"
        return self.rules.replace("{form}", form)

    def step(self, action: str) -> Step:
        directions, total, done, won = _DIRECTION.findall(_chosen(action)), 0.0, False, False
        if not 0 < len(directions) <= self.moves:
            return Step(f"That is no move.\n{self.board()}", valid=False, anchor=self.board())
        for direction in directions:
            reward, done, won = (0.0, done, won) if done else self.walk(direction.lower())
            total += reward
        return Step(self.board(), total, done, won)

    def random_action(self) -> str:
        return random.choice(_DIRECTIONS)


class Sokoban(_Walking):
    rules = (
        "Push every box X onto a target O. You are P, or S on a target. # is a wall, and √ a box on a target. "
        "Boxes cannot be pulled. Move up, down, left or right. End your reply with {form}."
    )

    def __init__(self, size: int = 6, boxes: int = 1, moves: int = 1) -> None:
        self.size, self.boxes, self.moves = size, boxes, moves

    def reset(self, seed: int, problem: Problem) -> Step:
        # After a failure it tries the next seed, so levels get seeds that lie apart.
        self.game = _begin("Sokoban", 1, seed * 64, dim_room=(self.size, self.size), num_boxes=self.boxes)
        return Step(self.board())

    def board(self) -> str:
        cells = self.game.room_state + ((self.game.room_state == 5) & (self.game.room_fixed == 2))
        return "\n".join(" ".join("#_O√XPS"[cell] for cell in row) for row in cells)

    def walk(self, direction: str) -> tuple[float, bool, bool]:
        before = self.board().count("√")
        won = self.game.step(f"[{direction}]")[0]
        return self.board().count("√") - before - 0.1 + 10 * won, won, won


class FrozenLake(_Walking):
    """TextArena's ice does not slip, so that is added. Its start and goal are opposite corners."""

    rules = (
        "You are P on a frozen lake. Reach the goal G over the ice _, and avoid the holes O. You may slip to either "
        "side. Move up, down, left or right. End your reply with {form}."
    )

    def __init__(self, size: int = 4, holes: int = 3, slip: float = 2 / 3, moves: int = 1) -> None:
        if not 0 <= holes <= (size - 1) ** 2:
            raise UserError(f"A lake of size {size} has room for {(size - 1) ** 2} holes beside a path.")
        self.size, self.holes, self.slip, self.moves = size, holes, slip, moves

    def reset(self, seed: int, problem: Problem) -> Step:
        self.game = _begin("FrozenLake", 1, seed, size=self.size, num_holes=self.holes, randomize_start_goal=True)
        return Step(self.board())

    def board(self) -> str:
        state = self.game.state.game_state
        cells = [[{"H": "O", "G": "G"}.get(cell, "_") for cell in row] for row in state["grid"]]
        row, column = state["player_pos"]
        cells[row][column] = {"O": "X", "G": "√", "_": "P"}[cells[row][column]]
        return "\n".join(map(" ".join, cells))

    def walk(self, direction: str) -> tuple[float, bool, bool]:
        turn = random.choice((-1, 1)) if random.random() < self.slip else 0
        done = self.game.step(f"[{_DIRECTIONS[(_DIRECTIONS.index(direction) + turn) % 4]}]")[0]
        return float(won := "√" in self.board()), done, won


class Minesweeper(Environment):
    """TextArena takes a mine for an invalid move. Here it ends the episode."""

    rules = (
        "Open every cell that has no mine. ? is closed, a number counts the mines among a cell's eight neighbours, "
        "and . has none. End your reply with the row and column of one cell, counted from 1, as in [2 3]."
    )

    def __init__(self, size: int = 6, mines: int = 3) -> None:
        if not 0 < mines <= size**2 - 10:
            raise UserError(f"Beside its opening, a board of size {size} has room for {max(size**2 - 10, 0)} mines.")
        self.size, self.mines = size, mines

    def reset(self, seed: int, problem: Problem) -> Step:
        for attempt in itertools.count():  # An opening may clear the whole board.
            self.game = _begin(
                "Minesweeper", 1, seed + attempt * 2**32, rows=self.size, cols=self.size, num_mines=self.mines
            )
            if not self.game.step(f"[{random.randrange(self.size)} {random.randrange(self.size)}]")[0]:
                break
        return Step(self.board())

    def board(self) -> str:
        def cell(count: int, is_open: bool) -> str:
            return {-1: "*", 0: "."}.get(count, str(count)) if is_open else "?"

        rows = zip(self.game.grid, self.game.revealed, strict=True)
        return "\n".join(f"Row {number}: {' '.join(map(cell, *row))}" for number, row in enumerate(rows, 1))

    def step(self, action: str) -> Step:
        place, before = [int(own) - 1 for own in re.findall(r"\d{1,6}", _chosen(action))], self.board()
        if len(place) != 2 or not all(0 <= own < self.size for own in place):
            return Step(f"That is no cell.\n{before}", -1.0, valid=False, anchor=before)
        row, column = place
        if self.game.grid[row][column] == -1:
            self.game.revealed[row][column] = True
            return Step(self.board(), -0.1, done=True)
        won = self.game.step(f"[{row} {column}]")[0]
        opened = before.count("?") - self.board().count("?")
        return Step(self.board(), 10.0 if won else {0: -1.0, 1: 0.5}.get(opened, 2.0), won, won)

    def random_action(self) -> str:
        cells = itertools.product(range(self.size), repeat=2)
        return random.choice(
            [f"[{row + 1} {column + 1}]" for row, column in cells if not self.game.revealed[row][column]]
        )


class TicTacToe(Environment):
    rules = "Play tic-tac-toe: three in a line win. End your reply with the number of a free cell, as in [4]."
    seats: ClassVar[int] = 2

    def reset(self, seed: int, problem: Problem) -> Step:
        self.game = _begin("TicTacToe", 2, seed)
        return self._shown()

    def _cells(self) -> list[str]:
        return [cell or str(index) for index, cell in enumerate(itertools.chain(*self.game.state.game_state["board"]))]

    def _shown(self, **fields: Any) -> Step:
        cells, seat = self._cells(), self.game.state.current_player_id
        board = "".join(f" {' '.join(cells[start : start + 3])}\n" for start in (0, 3, 6))
        return Step(f"{board}{'OX'[seat]} to move: {' '.join(filter(str.isdigit, cells))}", seat=seat, **fields)

    def step(self, action: str) -> Step:
        cell, seat = "".join(re.findall(r"\d+", _chosen(action))[-1:]), self.game.state.current_player_id
        if cell not in self._cells():
            return self._shown(reward=[1 - 2 * (own == seat) for own in (0, 1)], done=True, valid=False)
        done, rewards = self.game.step(f"[{cell}]")[0], self.game.state.rewards
        return self._shown(reward=[rewards[0], rewards[1]] if done else 0, done=done)

    def random_action(self) -> str:
        return f"[{random.choice([cell for cell in self._cells() if cell.isdigit()])}]"
