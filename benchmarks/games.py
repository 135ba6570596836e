"""Self-play on default settings but for `steps`, judged by outside players. It goes on from its results.

python benchmarks/games.py                          # all; they need the pettingzoo and open-spiel extras
python benchmarks/games.py kuhn-poker --seeds 0
"""

import argparse
import functools
import random
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyspiel
from common import record, recorded
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability

import tandem

Figures = dict[str, Any]
Board = tuple[int, ...]  # 1 for the marks of whoever is to move, -1 for the other's
GAMES = 1000
LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]


def train(algorithm: str, env: str, **settings: Any) -> tuple[tandem.Run, Figures]:
    """The minutes include compiling and evaluations."""
    started = time.perf_counter()
    run = tandem.train(algorithm, env, progress=False, **settings)
    return run, {
        "algorithm": algorithm,
        "steps": run.steps,
        "minutes": round((time.perf_counter() - started) / 60, 1),
    }


def after(board: Board, square: int) -> Board:
    return tuple(-1 if index == square else -mark for index, mark in enumerate(board))


def is_lost(board: Board) -> bool:
    return any(all(board[square] == -1 for square in line) for line in LINES)


def free_squares(board: Board) -> list[int]:
    return [] if is_lost(board) else [square for square, mark in enumerate(board) if not mark]


@functools.cache
def value(board: Board) -> int:
    """For whoever is to move, with perfect play."""
    return max((-value(after(board, square)) for square in free_squares(board)), default=-is_lost(board))


def minimax(observation: dict[str, np.ndarray]) -> int:
    board = tuple((observation["observation"] @ [1, -1]).ravel().tolist())
    return random.choice(
        [square for square in free_squares(board) if -value(after(board, square)) == value(board)]
    )


def lost_lines(policy: tandem.Policy, seat: str) -> int:
    """How many of all the ways to play against it beat it."""

    @functools.cache
    def count(board: Board, own_move: bool) -> int:
        if not (squares := free_squares(board)):
            return int(own_move and is_lost(board))
        if own_move:
            marks = np.reshape(board, (3, 3, 1))
            seen = {"observation": (marks == [1, -1]).astype(np.int8), "action_mask": (marks == 0).ravel()}
            squares = [policy.act({seat: seen})[seat]]
        return sum(count(after(board, square), not own_move) for square in squares)

    return count((0,) * 9, seat == "player_1")


def tic_tac_toe(algorithm: str, **settings: Any) -> Figures:
    run, figures = train(algorithm, "pettingzoo/classic.tictactoe_v3", **settings)
    return figures | {
        "losses_to_minimax": run.evaluate(GAMES, opponent=minimax)["means"]["losses"],
        "wins_as_first_against_random": run.evaluate(2 * GAMES)["means"]["wins/player_1"],
        "lost_lines": sum(lost_lines(run.policy, seat) for seat in ("player_1", "player_2")),
    }


def kuhn_poker(algorithm: str, **settings: Any) -> Figures:
    run, figures = train(algorithm, "open_spiel/kuhn_poker", **settings)
    game = pyspiel.load_game("kuhn_poker")
    table = spiel_policy.TabularPolicy(game)
    for row, state in zip(table.action_probability_array, table.states, strict=True):
        seat = f"player_{state.current_player()}"
        seen = {"observation": state.information_state_tensor(), "action_mask": state.legal_actions_mask()}
        row[:] = np.exp(run.policy.log_prob({seat: [seen, seen]}, {seat: [0, 1]})[seat])
    return figures | {"exploitability": round(exploitability.exploitability(game, table), 4)}


def look_ahead(observation: object, info: dict[str, Any]) -> int:
    """The best move as far as its own and the reply show, with ties broken at random."""
    state = info["state"]
    player = state.current_player()

    def worth(move: int) -> float:
        moved = state.child(move)
        return min(
            (moved.child(reply).returns()[player] for reply in moved.legal_actions()),
            default=moved.returns()[player],
        )

    worths = {move: worth(move) for move in state.legal_actions()}
    return random.choice([move for move in worths if worths[move] == max(worths.values())])


def connect_four(algorithm: str, **settings: Any) -> Figures:
    run, figures = train(algorithm, "open_spiel/connect_four", **settings)
    return figures | {
        "wins_against_random": run.evaluate(GAMES)["means"]["wins"],
        "wins_against_look_ahead": run.evaluate(GAMES, opponent=look_ahead)["means"]["wins"],
    }


TASKS: dict[str, Callable[..., Figures]] = {
    "tic-tac-toe": functools.partial(tic_tac_toe, "ppo", steps=400_000),
    "kuhn-poker": functools.partial(kuhn_poker, "ppo", steps=500_000),
    "connect-four": functools.partial(connect_four, "ppo", steps=4_500_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for task in options.tasks or TASKS:
        for seed in options.seeds:
            if (key := f"{task}/{seed}") not in recorded("games"):
                random.seed(seed)
                with tempfile.TemporaryDirectory() as out:
                    record("games", key, TASKS[task](seed=seed, out=out))


if __name__ == "__main__":
    main()
