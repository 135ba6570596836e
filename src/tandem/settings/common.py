"""The settings that every algorithm has, and those of the two ways to feed one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from tandem.errors import UsageError
from tandem.settings.mixins import TeamSettings, cost_limits_of
from tandem.settings.objectives import check_objectives
from tandem.settings.schema import Count, Fraction, Natural, NonNegative, Positive, Schema, Share, setting

Schedule = Literal["constant", "linear", "cosine"]
Clipping = Literal["global", "tensor"]
Widths = tuple[Count, ...]

MANY_COPIES = 64  # beyond this many, some defaults follow `num_envs`
_FEWEST_STEPS_EACH = 500
_LARGEST = 1e38  # within float32
MOST_CHOICES = 65_536  # the outputs that a network may have for one choice


class Task(NamedTuple):
    """The facts about an environment that decide which algorithms fit it."""

    several_agents: bool
    discrete: bool  # some agent has discrete actions
    continuous: bool  # some agent has continuous actions
    mixed: bool = False  # some agent has both
    unbounded: bool = False  # some continuous action lacks a bound
    combinations: int = 0  # the most that an agent with several discrete choices, and nothing else, has
    turn_based: bool = False
    agents: int = 1

    @property
    def is_game(self) -> bool:
        """Whether players take turns against each other."""
        return self.turn_based and self.agents > 1


class GroupSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Overrides for one parameter group's optimiser."""

    lr: NonNegative | None = None
    lr_schedule: Schedule | None = None
    lr_final: NonNegative | None = None
    max_grad_norm: Positive | None = None
    clip_by: Clipping | None = None
    weight_decay: NonNegative | None = None


class Settings(Schema):
    """What every algorithm has. Subclass `OffPolicy` or `OnPolicy` to add settings of your own."""

    preset: Literal["fast", "sample-efficient", "reference"] = setting(
        "fast", "Least time to a good policy, fewest steps, or the published settings."
    )
    steps: Count = setting(100_000, "Environment steps in all, over every copy.", resumable=True)
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = setting(0, "Seeds everything that is random.")
    schedule_steps: Count | None = setting(None, "Steps over which schedules run; by default `steps`.")
    gamma: Fraction = setting(
        0.99, "The discount for each decision. With discrete actions, MPO and SAC default to 0.99.", live=True
    )

    num_envs: Count = setting(8, "Copies of the environment (per worker, with workers).")
    action_repeat: Count = setting(1, "Environment steps for each decision.")
    max_episode_steps: Count | None = setting(
        None, "A time limit in environment steps, for a task that has none or a longer one."
    )
    env_kwargs: dict[str, Any] | None = setting(None, "Arguments for the environment's maker.")
    atari_preprocessing: bool = setting(
        True, "Give an ALE/... game the standard preprocessing, with frame_stack=4 and reward_clip=1."
    )
    several_agents: bool | None = setting(
        None, "Whether Tuple spaces have an entry for each agent; by default so if `n_agents` says as many."
    )
    frame_stack: Count = setting(1, "How many of the latest observations the policy sees.")
    critic_only: tuple[str, ...] = setting((), "Observation keys that the policy never sees.")
    max_items: Count | None = setting(None, "The length to which `Sequence` observations are padded.")
    action_range: tuple[float, float] | None = setting(
        None, "The lowest and highest value of actions that their space leaves unbounded."
    )
    max_joint_actions: Annotated[int, msgspec.Meta(ge=0, le=MOST_CHOICES)] = setting(
        MOST_CHOICES,
        "Up to this many combinations, an action's discrete parts are one choice; beyond, each is its own. "
        "The built-in algorithms default to 64 where nothing needs one choice.",
    )
    objectives: Any = setting((), "Names for a reward vector's parts, then any added objectives.")
    reward_weights: tuple[float, ...] | dict[str, float] | None = setting(
        None, "Weights that make several objectives one reward, in order or by name."
    )
    reward_clip: Positive | None = setting(
        None, "Learn from each decision's reward clipped to ± this. Logged returns are not clipped."
    )
    images: Literal["auto", "large", "none"] = setting(
        "auto",
        "Which arrays get convolutions: pictures and grids; only bounded ones of 16 x 16 or more, scaled by "
        "their bounds (the default for your own encoder or algorithm); or none.",
    )
    one_hot_up_to: Natural = setting(
        0, "Read an integer `Box` one-hot too, if that takes no more inputs. With `conditioned`, 256."
    )
    double_precision: bool = setting(
        True, "Keep what float32 would round off 64-bit observations. They take twice the room in replay."
    )
    normalize_observations: bool = setting(True, "Standardise observations by their running moments.")
    normalize_returns: bool = setting(True, "Scale rewards by the size of returns, and hold glitches back.")

    hidden: Widths = setting((128, 128), "Hidden layers' widths; [] for none.")
    activation: Literal["relu", "elu", "tanh"] = setting("relu", "The hidden layers' activation.")
    layer_norm: Literal["off", "first", "first-tanh", "all"] = setting(
        "first", "Which layers have LayerNorm; first-tanh follows it with tanh."
    )
    convolutions: tuple[tuple[Count, Count, Count], ...] | None = setting(
        None,
        "An image encoder's layers, each as [channels, kernel, stride]; by default they follow its size.",
    )
    image_features: Count = setting(64, "How many features each image is encoded as.")
    recurrent: bool = setting(False, "Give the policy a memory.")
    memory_cell: Literal["gru", "lstm"] = setting("gru", "The kind of memory.")
    memory_size: Count = setting(64, "The memory's width.")
    encoder: Any = setting(None, "Python only: `fn(spec, key)` that makes your observation network.")

    lr: NonNegative = setting(1e-3, "Every network's learning rate.", live=True)
    lr_schedule: Schedule = setting("linear", "How rates fall over `schedule_steps`.")
    lr_final: NonNegative = setting(0.1, "The share of the rate that is left as its schedule ends.")
    max_grad_norm: Positive | None = setting(None, "Clip each group's gradient to this norm.")
    clip_by: Clipping = setting("global", "Clip a group's whole gradient, or each tensor apart.")
    groups: dict[str, GroupSettings] | None = setting(
        None, "Each group's own lr, lr_schedule, lr_final, max_grad_norm, clip_by or weight_decay."
    )
    start_from: str | None = setting(None, "A run whose weights this one starts from.")

    eval_every: Natural | None = setting(
        None, "Steps between evaluations: 0 for never; by default a tenth of the run.", resumable=True
    )
    eval_episodes: Count = setting(10, "Episodes in each evaluation.", resumable=True)
    eval_env: Any = setting(None, "Another environment to evaluate on.", resumable=True)
    info_keys: tuple[str, ...] = setting((), "Values to read from `info` as an episode ends.", resumable=True)
    info_sums: tuple[str, ...] = setting(
        (), "Values of `info` to add up over each episode, logged as `<key>_sum`.", resumable=True
    )
    best_metric: str | None = setting(
        None, "The metric whose highest value picks the best policy; by default eval/return.", resumable=True
    )
    log_every: Count | None = setting(
        None, "Steps between rows of metrics; by default a fiftieth of the run.", resumable=True
    )
    histograms: bool = setting(False, "Log each group's weights and gradients too.", resumable=True)
    trackers: tuple[Literal["wandb", "mlflow"], ...] = setting(
        (), "Which of wandb and mlflow get the metrics and settings too.", resumable=True
    )
    progress: bool = setting(True, "Show progress on standard error.", resumable=True)
    checkpoint_every: Natural | None = setting(
        None,
        "Steps between checkpoints: 0 for only the last; by default a fifth of the run, "
        "or ten minutes if sooner.",
        resumable=True,
    )
    keep_checkpoints: Count = setting(2, "How many checkpoints are kept.", resumable=True)
    replay_episodes: bool = setting(
        True, "On resuming, restore episodes by repeating their actions. Off for hardware.", resumable=True
    )

    jit: bool = setting(True, "False runs eagerly, for breakpoints.")
    bfloat16: Literal["off", "targets", "all"] = setting(
        "off", "Which of an update's large products take bfloat16 inputs. Only some processors gain by it."
    )
    max_retraces: Count = setting(8, "Compilations of one function before it counts as a fault.")
    devices: Count = setting(1, "Accelerators of this machine that share each batch.", resumable=True)
    subprocesses: Natural | bool = setting(
        0, "Local processes that share the copies of a slow simulator; true for one each.", resumable=True
    )
    workers: Natural = setting(0, "Ray rollout workers.", resumable=True)
    ray_address: str | None = setting(None, "A Ray cluster to join; by default a local one.", resumable=True)
    worker_resources: dict[str, NonNegative] | None = setting(
        None, 'What each worker needs, e.g. {"CPU": 1}.', resumable=True
    )
    env_timeout: Positive = setting(
        300.0, "Seconds before an environment or a worker counts as hung.", resumable=True
    )
    max_restarts: Natural = setting(
        5, "Restarts of workers or subprocesses before the run stops.", resumable=True
    )

    def validate(self) -> None:
        super().validate()
        object.__setattr__(self, "objectives", check_objectives(self.objectives))
        self.refuse_without(self.recurrent, "recurrent=True", "memory_cell", "memory_size")
        if self.encoder is not None and not callable(self.encoder):
            raise UsageError("'encoder' must be a function `fn(spec, key)` that returns a network.")
        built_in = self.encoder is None and self.images != "none"
        self.refuse_without(built_in, "the built-in image encoder", "convolutions", "image_features")
        if self.convolutions == ():
            raise UsageError("'convolutions' has no layers: give some, or use images='none'.")
        if self.action_range and not -_LARGEST < self.action_range[0] < self.action_range[1] < _LARGEST:
            raise UsageError(
                f"'action_range' is {self.action_range}: give two finite numbers, the lowest action first."
            )
        if self.subprocesses > self.num_envs:
            raise UsageError(
                f"subprocesses={self.subprocesses}, but there are only num_envs={self.num_envs} copies to "
                "share among them: raise 'num_envs', or lower 'subprocesses'."
            )
        if self.devices > 1 and (not self.jit or getattr(self, "gradient_workers", False)):
            raise UsageError("Several 'devices' need jit=True and no 'gradient_workers': leave one out.")

    def cautions(self, several_agents: bool) -> list[str]:
        each = self.steps // self.num_envs
        if self.num_envs <= MANY_COPIES or each >= _FEWEST_STEPS_EACH or "steps" in self.given:
            return []
        return [
            f"The default steps={self.steps} give each of {self.num_envs} copies only {each}: raise 'steps'."
        ]

    def misfit(self, task: Task) -> str | None:
        """Why this algorithm cannot learn the task, as the end of a sentence; None if it can."""
        if task.several_agents and not isinstance(self, TeamSettings):
            return "controls one agent, and this environment has several"
        return self._lacks_range(task)

    def _lacks_range(self, task: Task) -> str | None:
        if task.unbounded and self.action_range is None and isinstance(self, OffPolicy):
            return (
                "explores a range of actions, and this environment's is unbounded: give its space the finite "
                "bounds that your system can apply, or set action_range=(LOW, HIGH)"
            )
        return None

    @property
    def keeps_objectives_apart(self) -> bool:
        return False

    @property
    def reads_global_state(self) -> bool:
        """Whether it may read that of several agents."""
        return True


class OffPolicy(Settings):
    """Settings of algorithms that learn from replay. Subclass it to add your own.

    Example:
        class Settings(tandem.OffPolicy):
            epsilon: float = tandem.setting(0.1, "The chance of a random action.")
    """

    batch_size: Count = setting(256, "Transitions in a batch; with memory, cut into whole sequences.")
    n_step: Count = setting(1, "Rewards summed before bootstrapping.")
    buffer_size: Count | None = setting(
        None, "Replay's capacity in rows; by default a million, or as many as fit in 2 GB."
    )
    learning_starts: Natural = setting(1000, "Steps of random actions before learning.")
    updates_per_decision: Positive = setting(0.5, "Updates for each decision, e.g. 0.125.")
    update_every: Count = setting(64, "Decisions between bursts of updates (per worker, with workers).")
    overlap: bool = setting(True, "Collect during each burst of updates, with the weights from before it.")
    tau: Share = setting(0.03, "How far a target moves toward its network.", live=True)
    target_every: Count = setting(1, "Updates between moves of the targets.")
    recency: NonNegative = setting(
        0.0, "Replay newer rows more often: 0 is evenly, and 1 in proportion to their place from the oldest."
    )
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_exponent: Fraction = setting(0.6, "How strongly errors decide what is replayed.", live=True)
    importance_exponent: Fraction = setting(0.4, "How fully importance weights undo that bias.", live=True)
    sequence_length: Count = setting(16, "Steps in each sequence that memory learns from.")
    burn_in: Natural = setting(0, "Steps that warm the memory up before each sequence, with no gradient.")
    hindsight: bool = setting(
        False,
        "Replay most steps with a goal that was reached later. It needs `compute_reward`.",
    )
    demonstrations: Any = setting(
        None, "Episodes to load into replay: a local Minari data set's id or folder or, in Python, a list."
    )
    gradient_workers: Natural | bool = setting(
        0, "Ray workers that hold replay and compute gradients; true for one beside each rollout worker."
    )

    @classmethod
    def dependent_values(cls, settled: Mapping[str, Any]) -> dict[str, object]:
        """With many copies, a step of them all earns no more updates, but their batches grow."""
        excess = settled["num_envs"] / MANY_COPIES
        if excess <= 1 or settled["preset"] == "reference":
            return {}
        return {
            "updates_per_decision": settled["updates_per_decision"] / excess,
            "batch_size": settled["batch_size"] * 2 ** int(math.log2(excess) / 2),
        }

    def validate(self) -> None:
        super().validate()
        self.refuse_without(self.recurrent, "recurrent=True", "burn_in", "sequence_length")
        self.refuse_without(self.prioritized, "prioritized=True", "priority_exponent", "importance_exponent")
        if self.prioritized and self.recency:
            raise UsageError("'prioritized' and 'recency' each decide what is replayed: leave one out.")
        if self.hindsight:
            self._refuse_beside_hindsight()
        if self.buffer_size is not None and self.learning_starts > self.buffer_size * self.action_repeat:
            raise UsageError(
                f"learning_starts={self.learning_starts} is more than replay holds "
                f"(buffer_size={self.buffer_size}): lower the first or raise the second."
            )

    def _refuse_beside_hindsight(self) -> None:
        reasons = {
            "recurrent": (self.recurrent, "a stored memory would still hold the old goal"),
            "action_repeat": (self.action_repeat > 1, "replay lacks the goals achieved within a decision"),
            "objectives": (
                self.objectives or self.keeps_objectives_apart,
                "`compute_reward` gives one reward",
            ),
            "reward_weights": (self.reward_weights, "`compute_reward` gives one reward"),
            "cost_limits": (cost_limits_of(self), "`compute_reward` gives no costs"),
            "reward_clip": (self.reward_clip, "relabelled rewards come straight from `compute_reward`"),
        }
        for name, (chosen, reason) in reasons.items():
            if chosen:
                raise UsageError(f"'hindsight' cannot go with '{name}', since {reason}: leave one out.")


def wants_hindsight(settings: Settings) -> bool:
    return isinstance(settings, OffPolicy) and settings.hindsight


class OnPolicy(Settings):
    """Settings of algorithms that learn from each rollout once. Subclass it to add your own.

    Example:
        class Settings(tandem.OnPolicy):
            epochs: int = tandem.setting(4, "Passes over each rollout.")
    """

    rollout_length: Count = setting(128, "Decisions of each copy between updates.")
