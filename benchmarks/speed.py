"""Steps a second at equal work, after start-up, for `compare.py`. All arithmetic is in float32.

Where the work on JaxMARL's simple_spread differs from that of its scripts:

- Both: an episode's final observation takes a row of its own, and that row is not counted as a step.
  Each head sees the observation beside the GRU's output.
- QMIX: the 32 sequences of 26 steps start anywhere, from stored memory, rather than being whole episodes.
- MAPPO: the critic shares the policy's GRU where JaxMARL's has its own. In its place the critic has a
  layer of 384 between two of 128, which takes as many multiplications but need not run step by step.
"""

import statistics
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import peers
from common import matrix_product_rate

import tandem

STATED_MACHINE = 230  # GFLOP/s of the two-core machine on which the stated rates were seen


class Peer(NamedTuple):
    command: tuple[Any, ...] | None  # for `peers.rate_of`; JaxMARL's scripts are not in its package
    stated: float | None = None


class Work(NamedTuple):
    algorithm: str
    env: str
    settings: dict[str, Any]
    peers: dict[str, Peer]


def _on_cheetah(algorithm: str, in_bursts: float | None, sbx: float, sb3: float) -> Work:
    def peer(package: str, burst: int, steps: int, stated: float | None) -> Peer:
        return Peer(("sb3", "sb3_speed.py", package, algorithm, "HalfCheetah-v5", burst, steps), stated)

    others = {
        "SBX in bursts of 32": peer("sbx", 32, 960, in_bursts),
        "SBX": peer("sbx", 1, 480, sbx),
        "Stable-Baselines3": peer("stable_baselines3", 1, 240, sb3),
    }
    settings = {"preset": "reference", "update_every": 32, "learning_starts": 250}
    return Work(algorithm, "HalfCheetah-v5", settings, others)


_PLAIN = {"layer_norm": "off", "normalize_observations": False, "normalize_returns": False}
_SPREAD = "jaxmarl/MPE_simple_spread_v3"
WORK = {
    "mpo": Work(
        "mpo",
        "dm_control/cartpole-swingup",
        {"preset": "reference", "critic_hidden": (256, 256, 256), "num_envs": 8, "learning_starts": 250},
        {"Acme": Peer(("acme", "acme_speed.py"), 190)},
    ),
    "sac": _on_cheetah("sac", 230, 162, 72),
    "td3": _on_cheetah("td3", None, 213, 81),
    "gymnax-sac": Work(
        "sac",
        "gymnax/Pendulum-v1",
        {"preset": "reference", "hidden": (64, 64), "buffer_size": 131_072, "learning_starts": 250},
        {"rejax": Peer(("rejax", "rejax_speed.py", "SAC", "Pendulum-v1", 4096))},
    ),
    "gymnax-ppo": Work(
        "ppo",
        "gymnax/CartPole-v1",
        _PLAIN | {"num_envs": 64, "rollout_length": 64, "epochs": 8, "batch_size": 256, "hidden": (64, 64)},
        {"rejax": Peer(("rejax", "rejax_speed.py", "PPO", "CartPole-v1", 40 * 4096))},
    ),
    "qmix": Work(
        "qmix",
        _SPREAD,
        _PLAIN
        | {"recurrent": True, "memory_size": 64, "hidden": (), "mixer_width": 32, "hypernet_width": 128}
        | {"num_envs": 8, "update_every": 8 * 26, "updates_per_decision": 1 / (8 * 26), "n_step": 1}
        | {"batch_size": 32 * 26, "sequence_length": 26, "buffer_size": 5000 * 26},
        {"JaxMARL": Peer(None, 17_000)},
    ),
    "mappo": Work(
        "mappo",
        _SPREAD,
        _PLAIN
        | {"recurrent": True, "memory_size": 128, "hidden": (128,), "critic_hidden": (128, 384, 128)}
        | {"num_envs": 16, "rollout_length": 128, "epochs": 4, "batch_size": 16 * 128 // 4},
        {"JaxMARL": Peer(None, 3500)},
    ),
}


def steps_a_second(work: Work, seconds: float) -> float:
    """The rate between the second row of metrics after learning has begun and one `seconds` later."""
    rows = []

    def watch(run: tandem.Run, metrics: dict[str, Any]) -> None:
        if metrics["updates"]:
            rows.append(metrics)
            if len(rows) > 2 and metrics["time"] - rows[1]["time"] >= seconds:
                run.stop()

    compiled = work.env.startswith(("gymnax/", "jaxmarl/"))
    every = 8000 if compiled and work.algorithm != "sac" else 250
    quiet = {"steps": 10**8, "log_every": every, "eval_every": 0, "checkpoint_every": 0, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        tandem.train(work.algorithm, work.env, out=out, callback=watch, **quiet, **work.settings)
    return (rows[-1]["step"] - rows[1]["step"]) / (rows[-1]["time"] - rows[1]["time"])


def one_turn(work: Work, seconds: float) -> dict[str, Any]:
    """Tandem and then each peer. One that cannot run gets its stated rate, scaled to this machine."""
    before, ours = matrix_product_rate(), steps_a_second(work, seconds)
    gflops = (before + matrix_product_rate()) / 2
    figures: dict[str, Any] = {"gflops": round(gflops), "tandem": round(ours, 1), "peers": {}}
    for name, (command, stated) in work.peers.items():
        try:
            if command is None:
                raise peers.Unavailable("its scripts are not in its package")
            figures["peers"][name] = round(peers.rate_of(*command), 1)
        except peers.Unavailable as error:
            figures.setdefault("unavailable", {})[name] = str(error)
            if stated:
                figures["peers"][f"{name} (stated and scaled)"] = round(stated * gflops / STATED_MACHINE, 1)
    return figures


def table(results: Mapping[str, Any]) -> Iterator[str]:
    yield "| Work | Tandem | Peer | Its rate | Ratio in each turn | Median |"
    yield "|---|---|---|---|---|---|"
    for name in WORK:
        turns = [turn for key, turn in results.items() if key.startswith(f"{name}/")]
        for peer in dict.fromkeys(peer for turn in turns for peer in turn["peers"]):
            pairs = [(turn["tandem"], turn["peers"][peer]) for turn in turns if peer in turn["peers"]]
            ours, theirs = (f"{statistics.median(rates):,.0f}" for rates in zip(*pairs, strict=True))
            ratios = [own / other for own, other in pairs]
            listed = ", ".join(f"{ratio:.2f}" for ratio in ratios)
            yield f"| {name} | {ours} | {peer} | {theirs} | {listed} | {statistics.median(ratios):.2f}× |"
        for peer, why in (turns[-1].get("unavailable", {}) if turns else {}).items():
            yield f"| {name} | | {peer} | not run: {why} | | |"
