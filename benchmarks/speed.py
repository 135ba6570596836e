"""Steps a second at equal work, after start-up, for `compare.py`.

The peers work in float32, and so does Tandem, except where a work's name ends in "bfloat16".

JaxMARL's scripts are not in its package. Its QMIX is timed if its repository is cloned as "JaxMARL" in
`peers.FOLDER`. Where our work on simple_spread differs from theirs:

- An episode's final observation takes a row of its own, and that row is not counted as a step.
- Each head sees the observation beside the GRU's output.
- The 32 sequences of 26 steps start anywhere, from stored memory, rather than being whole episodes.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import peers
from common import matrix_product_rate

import tandem


class Work(NamedTuple):
    algorithm: str
    env: str
    settings: dict[str, Any]
    peers: dict[str, tuple[Any, ...]]  # each one's arguments for `peers.timed`


def _on_cheetah(algorithm: str) -> Work:
    def peer(package: str, burst: int, steps: int) -> tuple[Any, ...]:
        return "sb3", "sb3_speed.py", package, algorithm, "HalfCheetah-v5", burst, steps

    others = {
        "SBX in bursts of 32": peer("sbx", 32, 160),
        "SBX": peer("sbx", 1, 96),
        "Stable-Baselines3": peer("stable_baselines3", 1, 48),
    }
    settings = {"preset": "reference", "update_every": 32, "learning_starts": 250}
    return Work(algorithm, "HalfCheetah-v5", settings, others)


PLAIN = {"layer_norm": "off", "normalize_observations": False, "normalize_returns": False}
WORK = {
    "mpo": Work(
        "mpo",
        "dm_control/cartpole-swingup",
        {"preset": "reference", "critic_hidden": (256, 256, 256), "num_envs": 8, "learning_starts": 250},
        {"Acme": ("acme", "acme_speed.py")},
    ),
    "sac": _on_cheetah("sac"),
    "td3": _on_cheetah("td3"),
    "gymnax-sac": Work(
        "sac",
        "gymnax/Pendulum-v1",
        {"preset": "reference", "hidden": (64, 64), "buffer_size": 131_072, "learning_starts": 250},
        {"rejax": ("rejax", "rejax_speed.py", "SAC", "Pendulum-v1", 512)},
    ),
    "gymnax-ppo": Work(
        "ppo",
        "gymnax/CartPole-v1",
        PLAIN | {"num_envs": 64, "rollout_length": 64, "epochs": 8, "batch_size": 256, "hidden": (64, 64)},
        {"rejax": ("rejax", "rejax_speed.py", "PPO", "CartPole-v1", 12 * 4096)},
    ),
    "qmix": Work(
        "qmix",
        "jaxmarl/MPE_simple_spread_v3",
        PLAIN
        | {"recurrent": True, "memory_size": 64, "hidden": (), "mixer_width": 32, "hypernet_width": 128}
        | {"num_envs": 8, "update_every": 8 * 26, "updates_per_decision": 1 / (8 * 26), "n_step": 1}
        | {"batch_size": 32 * 26, "sequence_length": 26, "buffer_size": 5000 * 26},
        {"JaxMARL": ("jaxmarl", "jaxmarl_speed.py", peers.FOLDER / "JaxMARL")},
    ),
}
WORK |= {
    f"{name}-bfloat16": WORK[name]._replace(settings=WORK[name].settings | {"bfloat16": "all"})
    for name in ("mpo", "sac", "td3", "qmix")
}


def measure(work: Work, turns: int) -> dict[str, Any]:
    """Rates in turns of a second or so, so that a machine's drift falls on all alike."""
    rates: dict[str, list[float]] = {"Tandem": []}
    gflops, unavailable, takers, marks = [], {}, {}, []

    def others_turn(run: tandem.Run, metrics: dict[str, Any]) -> None:
        """A run's own clock stands still during its callback."""
        if not metrics["updates"] or (marks and metrics["time"] - marks[-1]["time"] < 1):
            return
        marks.append(metrics)
        if len(marks) > 2:
            rates["Tandem"].append(
                (metrics["step"] - marks[-2]["step"]) / (metrics["time"] - marks[-2]["time"])
            )
            gflops.append(round(matrix_product_rate(tries=2)))
            for name, take_turn in takers.items():
                rates.setdefault(name, []).append(take_turn())
        if len(gflops) == turns:
            run.stop()

    with contextlib.ExitStack() as stack:
        for name, command in work.peers.items():
            try:
                takers[name] = stack.enter_context(peers.timed(*command))
            except peers.Unavailable as error:
                unavailable[name] = str(error)
        every = 4000 if work.env.startswith(("gymnax/", "jaxmarl/")) and work.algorithm != "sac" else 64
        quiet = {
            "steps": 10**8,
            "log_every": every,
            "eval_every": 0,
            "checkpoint_every": 0,
            "progress": False,
        }
        out = stack.enter_context(tempfile.TemporaryDirectory())
        tandem.train(work.algorithm, work.env, out=out, callback=others_turn, **quiet, **work.settings)
    rounded = {name: [round(rate, 1) for rate in own] for name, own in rates.items()}
    return {"rates": rounded, "gflops": gflops, "unavailable": unavailable}


def table(results: Mapping[str, Any]) -> Iterator[str]:
    yield "| Work | Tandem | Peer | Its rate | Ratio | Quartiles |"
    yield "|---|---|---|---|---|---|"
    for name in filter(results.get, WORK):
        rates = dict(results[name]["rates"])
        ours = np.array(rates.pop("Tandem"))
        for peer, theirs in rates.items():
            low, middle, high = np.percentile(ours / theirs, [25, 50, 75])
            cells = f"{np.median(ours):,.0f} | {peer} | {np.median(theirs):,.0f}"
            yield f"| {name} | {cells} | {middle:.2f}× | {low:.2f} to {high:.2f} |"
        for peer, why in results[name]["unavailable"].items():
            yield f"| {name} | | {peer} | not run: {why} | | |"
