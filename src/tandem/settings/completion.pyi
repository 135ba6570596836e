# Written by docs/generate_settings.py from the settings classes: edit those, and run it again.
from typing import Any, Literal

from tandem.settings import ddpg, maddpg, mpo, ppo, q_learning, sac
from tandem.settings.common import GroupSettings

class DDPG(ddpg.DDPG):
    """Deterministic policy gradients, with TD3 and D4PG as its variants.

    Args:
        steps (int, default 100000): Environment steps in all, over every copy.
        seed (int, default 0): Seeds everything that is random.
        preset (Literal['fast', 'sample-efficient', 'reference'], default 'fast'): Least time to a good
            policy, fewest steps, or the published settings. One of: fast, sample-efficient, reference.
        lr (float, default 0.001): Every network's learning rate.
        gamma (float, default 0.98): The discount for each decision. With discrete actions, MPO and SAC
            default to 0.99.
        batch_size (int, default 128): Transitions in a batch; with memory, cut into whole sequences.
        hidden (tuple[int, ...], default (128, 128)): Hidden layers' widths; [] for none.
        num_envs (int, default 8): Copies of the environment (per worker, with workers).
        recurrent (bool, default False): Give the policy a memory.
        env_kwargs (dict[str, Any] | None, default None): Arguments for the environment's maker.
        atari_preprocessing (bool, default True): Give an ALE/... game the standard preprocessing, with
            frame_stack=4 and reward_clip=1.
        several_agents (bool | None, default None): Whether Tuple spaces have an entry for each agent;
            by default so if `n_agents` says as many.
        action_range (tuple[float, float] | None, default None): The lowest and highest value of actions
            that their space leaves unbounded.
        max_joint_actions (int, default 65536): Up to this many combinations, an action's discrete parts
            are one choice; beyond, each is its own. The built-in algorithms default to 64 where nothing
            needs one choice.
        reward_clip (float | None, default None): Learn from each decision's reward clipped to ± this.
            Logged returns are not clipped.
        one_hot_up_to (int, default 0): Read an integer `Box` one-hot too, if that takes no more inputs.
            With `conditioned`, 256.
        convolutions (tuple[tuple[int, int, int], ...] | None, default None): An image encoder's layers,
            each as [channels, kernel, stride]; by default they follow its size.
        image_features (int, default 64): How many features each image is encoded as.
        subprocesses (int | bool, default 0): Local processes that share the copies of a slow simulator;
            true for one each.
        novelty (float, default 0.7): The share of decisions that seek new states, until rewards tell
            states apart; 0 for none. For one agent only.
        smoothness (float, default 0.0): The weight of a penalty on the change between successive
            continuous actions. Begin with 1 for the MPO family, and with 0.01 for the others.
        critic (Literal['scalar', 'categorical', 'mixture'], default 'scalar'): What the critic
            predicts. One of: scalar, categorical, mixture.
        critics (int, default 1): How many critics; targets use the lowest.
        atoms (int, default 51): Atoms of a categorical critic.
        support (tuple[float, float] | None, default None): The lowest and highest atom, in the reward's
            units; by default they follow the returns.
        mixture_components (int, default 5): Gaussians in a mixture critic.
        mixture_samples (int, default 20): Returns drawn for each action to make a mixture critic's
            target.
        mixture_scale (float, default 1.0): The first width of a mixture critic's Gaussians.
        policy_every (int, default 1): Updates between the policy's steps.
        noise_correlation (float, default 0.0): How much of the exploration noise carries over to the
            next decision.
        extra_losses (Any, default None): Python only: terms added to the policy's loss, by name.
        noise (float, default 0.3): The exploration noise's σ, with actions scaled to ±1.
        target_noise (float, default 0.0): The σ of noise on the target's action.
        target_noise_clip (float, default 0.5): The largest size of that noise.
        action_gradient_clip (float | None, default None): Clip each sample's dQ/da to this norm.
        saturation_penalty (float, default 0.001): The weight of a penalty on the policy's raw outputs,
            which keeps tanh responsive.
        action_repeat (int, default 1): Environment steps for each decision.
        max_episode_steps (int | None, default None): A time limit in environment steps, for a task that
            has none or a longer one.
        objectives (Any, default ()): Names for a reward vector's parts, then any added objectives.
        reward_weights (tuple[float, ...] | dict[str, float] | None, default None): Weights that make
            several objectives one reward, in order or by name.
        frame_stack (int, default 1): How many of the latest observations the policy sees.
        critic_only (tuple[str, ...], default ()): Observation keys that the policy never sees.
        max_items (int | None, default None): The length to which `Sequence` observations are padded.
        images (Literal['auto', 'large', 'none'], default 'auto'): Which arrays get convolutions:
            pictures and grids; only bounded ones of 16 x 16 or more, scaled by their bounds (the
            default for your own encoder or algorithm); or none. One of: auto, large, none.
        double_precision (bool, default True): Keep what float32 would round off 64-bit observations.
            They take twice the room in replay.
        normalize_observations (bool, default True): Standardise observations by their running moments.
        normalize_returns (bool, default True): Scale rewards by the size of returns, and hold glitches
            back.
        critic_hidden (tuple[int, ...] | None, default None): The critics' layer widths; by default
            `hidden`.
        activation (Literal['relu', 'elu', 'tanh'], default 'relu'): The hidden layers' activation. One
            of: relu, elu, tanh.
        layer_norm (Literal['off', 'first', 'first-tanh', 'all'], default 'first'): Which layers have
            LayerNorm; first-tanh follows it with tanh. One of: off, first, first-tanh, all.
        memory_cell (Literal['gru', 'lstm'], default 'gru'): The kind of memory. One of: gru, lstm.
        memory_size (int, default 64): The memory's width.
        encoder (Any, default None): Python only: `fn(spec, key)` that makes your observation network.
        encoder_trained_by (Literal['critic', 'policy', 'both'], default 'critic'): Which loss trains
            the encoder and memory; with `critic_only`, both by default. One of: critic, policy, both.
        policy_lr (float | None, default None): The policy's own learning rate.
        critic_lr (float | None, default None): The critics' own learning rate.
        lr_schedule (Literal['constant', 'linear', 'cosine'], default 'linear'): How rates fall over
            `schedule_steps`. One of: constant, linear, cosine.
        lr_final (float, default 0.1): The share of the rate that is left as its schedule ends.
        schedule_steps (int | None, default None): Steps over which schedules run; by default `steps`.
        max_grad_norm (float | None, default None): Clip each group's gradient to this norm.
        clip_by (Literal['global', 'tensor'], default 'global'): Clip a group's whole gradient, or each
            tensor apart. One of: global, tensor.
        weight_decay (float, default 0.0): Each step shrinks weight matrices by this times the rate.
        groups (dict[str, GroupSettings] | None, default None): Each group's own lr, lr_schedule,
            lr_final, max_grad_norm, clip_by or weight_decay.
        start_from (str | None, default None): A run whose weights this one starts from.
        buffer_size (int | None, default None): Replay's capacity in rows; by default a million, or as
            many as fit in 2 GB.
        n_step (int, default 3): Rewards summed before bootstrapping.
        td_lambda (float, default 1.0): The chance that a replayed return takes in one more reward, up
            to `n_step` of them.
        learning_starts (int, default 1000): Steps of random actions before learning.
        updates_per_decision (float, default 0.5): Updates for each decision, e.g. 0.125.
        update_every (int, default 64): Decisions between bursts of updates (per worker, with workers).
        overlap (bool, default True): Collect during each burst of updates, with the weights from before
            it.
        tau (float, default 0.03): How far a target moves toward its network.
        target_every (int, default 1): Updates between moves of the targets.
        recency (float, default 0.0): Replay newer rows more often: 0 is evenly, and 1 in proportion to
            their place from the oldest.
        prioritized (bool, default False): Replay transitions with large errors more often.
        priority_exponent (float, default 0.6): How strongly errors decide what is replayed.
        importance_exponent (float, default 0.4): How fully importance weights undo that bias.
        sequence_length (int, default 16): Steps in each sequence that memory learns from.
        burn_in (int, default 0): Steps that warm the memory up before each sequence, with no gradient.
        hindsight (bool, default False): Replay most steps with a goal that was reached later. It needs
            `compute_reward`.
        demonstrations (Any, default None): Episodes to load into replay: a local Minari data set's id
            or folder or, in Python, a list.
        closeness (float, default 0.0): How near the policy stays to a Dataset's actions: higher is
            nearer, and 0 sets it free. With a Dataset the default is 1.
        eval_every (int | None, default None): Steps between evaluations: 0 for never; by default a
            tenth of the run.
        eval_episodes (int, default 10): Episodes in each evaluation.
        eval_env (Any, default None): Another environment to evaluate on.
        best_metric (str | None, default None): The metric whose highest value picks the best policy; by
            default eval/return.
        info_keys (tuple[str, ...], default ()): Values to read from `info` as an episode ends.
        info_sums (tuple[str, ...], default ()): Values of `info` to add up over each episode, logged as
            `<key>_sum`.
        log_every (int | None, default None): Steps between rows of metrics; by default a fiftieth of
            the run.
        histograms (bool, default False): Log each group's weights and gradients too.
        trackers (tuple[Literal['wandb', 'mlflow'], ...], default ()): Which of wandb and mlflow get the
            metrics and settings too.
        progress (bool, default True): Show progress on standard error.
        checkpoint_every (int | None, default None): Steps between checkpoints: 0 for only the last; by
            default a fifth of the run, or ten minutes if sooner.
        keep_checkpoints (int, default 2): How many checkpoints are kept.
        replay_episodes (bool, default True): On resuming, restore episodes by repeating their actions.
            Off for hardware.
        jit (bool, default True): False runs eagerly, for breakpoints.
        bfloat16 (Literal['off', 'targets', 'all'], default 'off'): Which of an update's large products
            take bfloat16 inputs. Only some processors gain by it. One of: off, targets, all.
        max_retraces (int, default 8): Compilations of one function before it counts as a fault.
        devices (int, default 1): Accelerators of this machine that share each batch.
        workers (int, default 0): Ray rollout workers.
        gradient_workers (int | bool, default 0): Ray workers that hold replay and compute gradients;
            true for one beside each rollout worker.
        ray_address (str | None, default None): A Ray cluster to join; by default a local one.
        worker_resources (dict[str, float] | None, default None): What each worker needs, e.g. {"CPU":
            1}.
        env_timeout (float, default 300.0): Seconds before an environment or a worker counts as hung.
        max_restarts (int, default 5): Restarts of workers or subprocesses before the run stops.

    Example:
        td3 = tandem.DDPG(critics=2, policy_every=2, target_noise=0.2)
    """

    def __init__(
        self,
        *,
        steps: int = 100000,
        seed: int = 0,
        preset: Literal["fast", "sample-efficient", "reference"] = "fast",
        lr: float = 0.001,
        gamma: float = 0.98,
        batch_size: int = 128,
        hidden: tuple[int, ...] = (128, 128),
        num_envs: int = 8,
        recurrent: bool = False,
        env_kwargs: dict[str, Any] | None = None,
        atari_preprocessing: bool = True,
        several_agents: bool | None = None,
        action_range: tuple[float, float] | None = None,
        max_joint_actions: int = 65536,
        reward_clip: float | None = None,
        one_hot_up_to: int = 0,
        convolutions: tuple[tuple[int, int, int], ...] | None = None,
        image_features: int = 64,
        subprocesses: int | bool = 0,
        novelty: float = 0.7,
        smoothness: float = 0.0,
        critic: Literal["scalar", "categorical", "mixture"] = "scalar",
        critics: int = 1,
        atoms: int = 51,
        support: tuple[float, float] | None = None,
        mixture_components: int = 5,
        mixture_samples: int = 20,
        mixture_scale: float = 1.0,
        policy_every: int = 1,
        noise_correlation: float = 0.0,
        extra_losses: Any = None,
        noise: float = 0.3,
        target_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        action_gradient_clip: float | None = None,
        saturation_penalty: float = 0.001,
        action_repeat: int = 1,
        max_episode_steps: int | None = None,
        objectives: Any = (),
        reward_weights: tuple[float, ...] | dict[str, float] | None = None,
        frame_stack: int = 1,
        critic_only: tuple[str, ...] = (),
        max_items: int | None = None,
        images: Literal["auto", "large", "none"] = "auto",
        double_precision: bool = True,
        normalize_observations: bool = True,
        normalize_returns: bool = True,
        critic_hidden: tuple[int, ...] | None = None,
        activation: Literal["relu", "elu", "tanh"] = "relu",
        layer_norm: Literal["off", "first", "first-tanh", "all"] = "first",
        memory_cell: Literal["gru", "lstm"] = "gru",
        memory_size: int = 64,
        encoder: Any = None,
        encoder_trained_by: Literal["critic", "policy", "both"] = "critic",
        policy_lr: float | None = None,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear", "cosine"] = "linear",
        lr_final: float = 0.1,
        schedule_steps: int | None = None,
        max_grad_norm: float | None = None,
        clip_by: Literal["global", "tensor"] = "global",
        weight_decay: float = 0.0,
        groups: dict[str, GroupSettings] | None = None,
        start_from: str | None = None,
        buffer_size: int | None = None,
        n_step: int = 3,
        td_lambda: float = 1.0,
        learning_starts: int = 1000,
        updates_per_decision: float = 0.5,
        update_every: int = 64,
        overlap: bool = True,
        tau: float = 0.03,
        target_every: int = 1,
        recency: float = 0.0,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        sequence_length: int = 16,
        burn_in: int = 0,
        hindsight: bool = False,
        demonstrations: Any = None,
        closeness: float = 0.0,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        eval_env: Any = None,
        best_metric: str | None = None,
        info_keys: tuple[str, ...] = (),
        info_sums: tuple[str, ...] = (),
        log_every: int | None = None,
        histograms: bool = False,
        trackers: tuple[Literal["wandb", "mlflow"], ...] = (),
        progress: bool = True,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        replay_episodes: bool = True,
        jit: bool = True,
        bfloat16: Literal["off", "targets", "all"] = "off",
        max_retraces: int = 8,
        devices: int = 1,
        workers: int = 0,
        gradient_workers: int | bool = 0,
        ray_address: str | None = None,
        worker_resources: dict[str, float] | None = None,
        env_timeout: float = 300.0,
        max_restarts: int = 5,
    ) -> None: ...

class MADDPG(maddpg.MADDPG):
    """Deterministic policy gradients for several agents, with MAD4PG as its variant.

    Args:
        steps (int, default 100000): Environment steps in all, over every copy.
        seed (int, default 0): Seeds everything that is random.
        preset (Literal['fast', 'sample-efficient', 'reference'], default 'fast'): Least time to a good
            policy, fewest steps, or the published settings. One of: fast, sample-efficient, reference.
        lr (float, default 0.001): Every network's learning rate.
        gamma (float, default 0.95): The discount for each decision. With discrete actions, MPO and SAC
            default to 0.99.
        batch_size (int, default 128): Transitions in a batch; with memory, cut into whole sequences.
        hidden (tuple[int, ...], default (64, 64)): Hidden layers' widths; [] for none.
        num_envs (int, default 16): Copies of the environment (per worker, with workers).
        recurrent (bool, default False): Give the policy a memory.
        env_kwargs (dict[str, Any] | None, default None): Arguments for the environment's maker.
        opponent (Any, default None): Who plays the other seats: self (the default in a turn-based
            game), random, a run's folder or file.py:function; or one of those for each team or agent.
        eval_opponent (Any, default None): The same, in evaluations; by default `opponent`, with random
            for self.
        pool_size (int, default 10): Past policies that self-play keeps; it adds one 50 times in a run.
        pool_share (float, default 0.25): The share of self-play's episodes against a past policy.
        atari_preprocessing (bool, default True): Give an ALE/... game the standard preprocessing, with
            frame_stack=4 and reward_clip=1.
        several_agents (bool | None, default None): Whether Tuple spaces have an entry for each agent;
            by default so if `n_agents` says as many.
        action_range (tuple[float, float] | None, default None): The lowest and highest value of actions
            that their space leaves unbounded.
        max_joint_actions (int, default 65536): Up to this many combinations, an action's discrete parts
            are one choice; beyond, each is its own. The built-in algorithms default to 64 where nothing
            needs one choice.
        reward_clip (float | None, default None): Learn from each decision's reward clipped to ± this.
            Logged returns are not clipped.
        one_hot_up_to (int, default 0): Read an integer `Box` one-hot too, if that takes no more inputs.
            With `conditioned`, 256.
        convolutions (tuple[tuple[int, int, int], ...] | None, default None): An image encoder's layers,
            each as [channels, kernel, stride]; by default they follow its size.
        image_features (int, default 64): How many features each image is encoded as.
        subprocesses (int | bool, default 0): Local processes that share the copies of a slow simulator;
            true for one each.
        novelty (float, default 0.0): The share of decisions that seek new states, until rewards tell
            states apart; 0 for none. For one agent only.
        smoothness (float, default 0.0): The weight of a penalty on the change between successive
            continuous actions. Begin with 1 for the MPO family, and with 0.01 for the others.
        critic (Literal['scalar', 'categorical', 'mixture'], default 'scalar'): What the critic
            predicts. One of: scalar, categorical, mixture.
        critics (int, default 1): How many critics; targets use the lowest.
        atoms (int, default 51): Atoms of a categorical critic.
        support (tuple[float, float] | None, default None): The lowest and highest atom, in the reward's
            units; by default they follow the returns.
        mixture_components (int, default 5): Gaussians in a mixture critic.
        mixture_samples (int, default 20): Returns drawn for each action to make a mixture critic's
            target.
        mixture_scale (float, default 1.0): The first width of a mixture critic's Gaussians.
        policy_every (int, default 1): Updates between the policy's steps.
        noise_correlation (float, default 0.0): How much of the exploration noise carries over to the
            next decision.
        extra_losses (Any, default None): Python only: terms added to the policy's loss, by name.
        noise (float, default 0.3): The exploration noise's σ, with actions scaled to ±1.
        target_noise (float, default 0.0): The σ of noise on the target's action.
        target_noise_clip (float, default 0.5): The largest size of that noise.
        action_gradient_clip (float | None, default None): Clip each sample's dQ/da to this norm.
        saturation_penalty (float, default 0.001): The weight of a penalty on the policy's raw outputs,
            which keeps tanh responsive.
        critic_view (Literal['own', 'global'], default 'global'): What a critic sees: its agent's
            observation and action, or the state and all actions too. One of: own, global.
        action_repeat (int, default 1): Environment steps for each decision.
        max_episode_steps (int | None, default None): A time limit in environment steps, for a task that
            has none or a longer one.
        objectives (Any, default ()): Names for a reward vector's parts, then any added objectives.
        reward_weights (tuple[float, ...] | dict[str, float] | None, default None): Weights that make
            several objectives one reward, in order or by name.
        teams (dict[str, tuple[str, ...]] | Literal['shared', 'separate'], default 'shared'): Who shares
            weights: agents with equal spaces, none, or lists of agents by team name.
        team_reward (Literal['sum', 'mean'], default 'sum'): How agents' rewards combine, in training
            and logs. One of: sum, mean.
        rewards (Literal['individual', 'team'], default 'individual'): Whose reward an agent learns
            from: its own, or all agents' as `team_reward` combines them. One of: individual, team.
        frame_stack (int, default 1): How many of the latest observations the policy sees.
        critic_only (tuple[str, ...], default ()): Observation keys that the policy never sees.
        max_items (int | None, default None): The length to which `Sequence` observations are padded.
        images (Literal['auto', 'large', 'none'], default 'auto'): Which arrays get convolutions:
            pictures and grids; only bounded ones of 16 x 16 or more, scaled by their bounds (the
            default for your own encoder or algorithm); or none. One of: auto, large, none.
        double_precision (bool, default True): Keep what float32 would round off 64-bit observations.
            They take twice the room in replay.
        normalize_observations (bool, default True): Standardise observations by their running moments.
        normalize_returns (bool, default True): Scale rewards by the size of returns, and hold glitches
            back.
        critic_hidden (tuple[int, ...] | None, default None): The critics' layer widths; by default
            `hidden`.
        activation (Literal['relu', 'elu', 'tanh'], default 'relu'): The hidden layers' activation. One
            of: relu, elu, tanh.
        layer_norm (Literal['off', 'first', 'first-tanh', 'all'], default 'first'): Which layers have
            LayerNorm; first-tanh follows it with tanh. One of: off, first, first-tanh, all.
        memory_cell (Literal['gru', 'lstm'], default 'gru'): The kind of memory. One of: gru, lstm.
        memory_size (int, default 64): The memory's width.
        encoder (Any, default None): Python only: `fn(spec, key)` that makes your observation network.
        encoder_trained_by (Literal['critic', 'policy', 'both'], default 'critic'): Which loss trains
            the encoder and memory; with `critic_only`, both by default. One of: critic, policy, both.
        policy_lr (float | None, default None): The policy's own learning rate.
        critic_lr (float | None, default None): The critics' own learning rate.
        lr_schedule (Literal['constant', 'linear', 'cosine'], default 'linear'): How rates fall over
            `schedule_steps`. One of: constant, linear, cosine.
        lr_final (float, default 0.1): The share of the rate that is left as its schedule ends.
        schedule_steps (int | None, default None): Steps over which schedules run; by default `steps`.
        max_grad_norm (float | None, default None): Clip each group's gradient to this norm.
        clip_by (Literal['global', 'tensor'], default 'global'): Clip a group's whole gradient, or each
            tensor apart. One of: global, tensor.
        weight_decay (float, default 0.0): Each step shrinks weight matrices by this times the rate.
        groups (dict[str, GroupSettings] | None, default None): Each group's own lr, lr_schedule,
            lr_final, max_grad_norm, clip_by or weight_decay.
        start_from (str | None, default None): A run whose weights this one starts from.
        buffer_size (int | None, default None): Replay's capacity in rows; by default a million, or as
            many as fit in 2 GB.
        n_step (int, default 3): Rewards summed before bootstrapping.
        td_lambda (float, default 1.0): The chance that a replayed return takes in one more reward, up
            to `n_step` of them.
        learning_starts (int, default 1000): Steps of random actions before learning.
        updates_per_decision (float, default 0.125): Updates for each decision, e.g. 0.125.
        update_every (int, default 256): Decisions between bursts of updates (per worker, with workers).
        overlap (bool, default True): Collect during each burst of updates, with the weights from before
            it.
        tau (float, default 0.03): How far a target moves toward its network.
        target_every (int, default 1): Updates between moves of the targets.
        recency (float, default 0.0): Replay newer rows more often: 0 is evenly, and 1 in proportion to
            their place from the oldest.
        prioritized (bool, default False): Replay transitions with large errors more often.
        priority_exponent (float, default 0.6): How strongly errors decide what is replayed.
        importance_exponent (float, default 0.4): How fully importance weights undo that bias.
        sequence_length (int, default 16): Steps in each sequence that memory learns from.
        burn_in (int, default 0): Steps that warm the memory up before each sequence, with no gradient.
        hindsight (bool, default False): Replay most steps with a goal that was reached later. It needs
            `compute_reward`.
        demonstrations (Any, default None): Episodes to load into replay: a local Minari data set's id
            or folder or, in Python, a list.
        closeness (float, default 0.0): How near the policy stays to a Dataset's actions: higher is
            nearer, and 0 sets it free. With a Dataset the default is 1.
        eval_every (int | None, default None): Steps between evaluations: 0 for never; by default a
            tenth of the run.
        eval_episodes (int, default 10): Episodes in each evaluation.
        eval_env (Any, default None): Another environment to evaluate on.
        best_metric (str | None, default None): The metric whose highest value picks the best policy; by
            default eval/return.
        info_keys (tuple[str, ...], default ()): Values to read from `info` as an episode ends.
        info_sums (tuple[str, ...], default ()): Values of `info` to add up over each episode, logged as
            `<key>_sum`.
        log_every (int | None, default None): Steps between rows of metrics; by default a fiftieth of
            the run.
        histograms (bool, default False): Log each group's weights and gradients too.
        trackers (tuple[Literal['wandb', 'mlflow'], ...], default ()): Which of wandb and mlflow get the
            metrics and settings too.
        progress (bool, default True): Show progress on standard error.
        checkpoint_every (int | None, default None): Steps between checkpoints: 0 for only the last; by
            default a fifth of the run, or ten minutes if sooner.
        keep_checkpoints (int, default 2): How many checkpoints are kept.
        replay_episodes (bool, default True): On resuming, restore episodes by repeating their actions.
            Off for hardware.
        jit (bool, default True): False runs eagerly, for breakpoints.
        bfloat16 (Literal['off', 'targets', 'all'], default 'off'): Which of an update's large products
            take bfloat16 inputs. Only some processors gain by it. One of: off, targets, all.
        max_retraces (int, default 8): Compilations of one function before it counts as a fault.
        devices (int, default 1): Accelerators of this machine that share each batch.
        workers (int, default 0): Ray rollout workers.
        gradient_workers (int | bool, default 0): Ray workers that hold replay and compute gradients;
            true for one beside each rollout worker.
        ray_address (str | None, default None): A Ray cluster to join; by default a local one.
        worker_resources (dict[str, float] | None, default None): What each worker needs, e.g. {"CPU":
            1}.
        env_timeout (float, default 300.0): Seconds before an environment or a worker counts as hung.
        max_restarts (int, default 5): Restarts of workers or subprocesses before the run stops.

    Example:
        tandem.train(tandem.MADDPG(rewards="team"), "pettingzoo/mpe2.simple_spread_v4")
    """

    def __init__(
        self,
        *,
        steps: int = 100000,
        seed: int = 0,
        preset: Literal["fast", "sample-efficient", "reference"] = "fast",
        lr: float = 0.001,
        gamma: float = 0.95,
        batch_size: int = 128,
        hidden: tuple[int, ...] = (64, 64),
        num_envs: int = 16,
        recurrent: bool = False,
        env_kwargs: dict[str, Any] | None = None,
        opponent: Any = None,
        eval_opponent: Any = None,
        pool_size: int = 10,
        pool_share: float = 0.25,
        atari_preprocessing: bool = True,
        several_agents: bool | None = None,
        action_range: tuple[float, float] | None = None,
        max_joint_actions: int = 65536,
        reward_clip: float | None = None,
        one_hot_up_to: int = 0,
        convolutions: tuple[tuple[int, int, int], ...] | None = None,
        image_features: int = 64,
        subprocesses: int | bool = 0,
        novelty: float = 0.0,
        smoothness: float = 0.0,
        critic: Literal["scalar", "categorical", "mixture"] = "scalar",
        critics: int = 1,
        atoms: int = 51,
        support: tuple[float, float] | None = None,
        mixture_components: int = 5,
        mixture_samples: int = 20,
        mixture_scale: float = 1.0,
        policy_every: int = 1,
        noise_correlation: float = 0.0,
        extra_losses: Any = None,
        noise: float = 0.3,
        target_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        action_gradient_clip: float | None = None,
        saturation_penalty: float = 0.001,
        critic_view: Literal["own", "global"] = "global",
        action_repeat: int = 1,
        max_episode_steps: int | None = None,
        objectives: Any = (),
        reward_weights: tuple[float, ...] | dict[str, float] | None = None,
        teams: dict[str, tuple[str, ...]] | Literal["shared", "separate"] = "shared",
        team_reward: Literal["sum", "mean"] = "sum",
        rewards: Literal["individual", "team"] = "individual",
        frame_stack: int = 1,
        critic_only: tuple[str, ...] = (),
        max_items: int | None = None,
        images: Literal["auto", "large", "none"] = "auto",
        double_precision: bool = True,
        normalize_observations: bool = True,
        normalize_returns: bool = True,
        critic_hidden: tuple[int, ...] | None = None,
        activation: Literal["relu", "elu", "tanh"] = "relu",
        layer_norm: Literal["off", "first", "first-tanh", "all"] = "first",
        memory_cell: Literal["gru", "lstm"] = "gru",
        memory_size: int = 64,
        encoder: Any = None,
        encoder_trained_by: Literal["critic", "policy", "both"] = "critic",
        policy_lr: float | None = None,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear", "cosine"] = "linear",
        lr_final: float = 0.1,
        schedule_steps: int | None = None,
        max_grad_norm: float | None = None,
        clip_by: Literal["global", "tensor"] = "global",
        weight_decay: float = 0.0,
        groups: dict[str, GroupSettings] | None = None,
        start_from: str | None = None,
        buffer_size: int | None = None,
        n_step: int = 3,
        td_lambda: float = 1.0,
        learning_starts: int = 1000,
        updates_per_decision: float = 0.125,
        update_every: int = 256,
        overlap: bool = True,
        tau: float = 0.03,
        target_every: int = 1,
        recency: float = 0.0,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        sequence_length: int = 16,
        burn_in: int = 0,
        hindsight: bool = False,
        demonstrations: Any = None,
        closeness: float = 0.0,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        eval_env: Any = None,
        best_metric: str | None = None,
        info_keys: tuple[str, ...] = (),
        info_sums: tuple[str, ...] = (),
        log_every: int | None = None,
        histograms: bool = False,
        trackers: tuple[Literal["wandb", "mlflow"], ...] = (),
        progress: bool = True,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        replay_episodes: bool = True,
        jit: bool = True,
        bfloat16: Literal["off", "targets", "all"] = "off",
        max_retraces: int = 8,
        devices: int = 1,
        workers: int = 0,
        gradient_workers: int | bool = 0,
        ray_address: str | None = None,
        worker_resources: dict[str, float] | None = None,
        env_timeout: float = 300.0,
        max_restarts: int = 5,
    ) -> None: ...

class MPO(mpo.MPO):
    """Maximum a posteriori policy optimisation, with DMPO, MoG-MPO and MO-MPO as its variants.

    Args:
        steps (int, default 100000): Environment steps in all, over every copy.
        seed (int, default 0): Seeds everything that is random.
        preset (Literal['fast', 'sample-efficient', 'reference'], default 'fast'): Least time to a good
            policy, fewest steps, or the published settings. One of: fast, sample-efficient, reference.
        lr (float, default 0.002): Every network's learning rate.
        gamma (float, default 0.98): The discount for each decision. With discrete actions, MPO and SAC
            default to 0.99.
        batch_size (int, default 128): Transitions in a batch; with memory, cut into whole sequences.
        hidden (tuple[int, ...], default (128, 128)): Hidden layers' widths; [] for none.
        num_envs (int, default 4): Copies of the environment (per worker, with workers).
        recurrent (bool, default False): Give the policy a memory.
        env_kwargs (dict[str, Any] | None, default None): Arguments for the environment's maker.
        opponent (Any, default None): Who plays the other seats: self (the default in a turn-based
            game), random, a run's folder or file.py:function; or one of those for each team or agent.
        eval_opponent (Any, default None): The same, in evaluations; by default `opponent`, with random
            for self.
        pool_size (int, default 10): Past policies that self-play keeps; it adds one 50 times in a run.
        pool_share (float, default 0.25): The share of self-play's episodes against a past policy.
        critic_view (Literal['own', 'global'], default 'own'): What a critic sees: its agent's
            observation and action, or the state and all actions too. One of: own, global.
        atari_preprocessing (bool, default True): Give an ALE/... game the standard preprocessing, with
            frame_stack=4 and reward_clip=1.
        several_agents (bool | None, default None): Whether Tuple spaces have an entry for each agent;
            by default so if `n_agents` says as many.
        action_range (tuple[float, float] | None, default None): The lowest and highest value of actions
            that their space leaves unbounded.
        max_joint_actions (int, default 65536): Up to this many combinations, an action's discrete parts
            are one choice; beyond, each is its own. The built-in algorithms default to 64 where nothing
            needs one choice.
        reward_clip (float | None, default None): Learn from each decision's reward clipped to ± this.
            Logged returns are not clipped.
        one_hot_up_to (int, default 0): Read an integer `Box` one-hot too, if that takes no more inputs.
            With `conditioned`, 256.
        convolutions (tuple[tuple[int, int, int], ...] | None, default None): An image encoder's layers,
            each as [channels, kernel, stride]; by default they follow its size.
        image_features (int, default 64): How many features each image is encoded as.
        subprocesses (int | bool, default 0): Local processes that share the copies of a slow simulator;
            true for one each.
        novelty (float, default 0.7): The share of decisions that seek new states, until rewards tell
            states apart; 0 for none. For one agent only.
        smoothness (float, default 0.0): The weight of a penalty on the change between successive
            continuous actions. Begin with 1 for the MPO family, and with 0.01 for the others.
        critic (Literal['scalar', 'categorical', 'mixture'], default 'scalar'): What the critic
            predicts. One of: scalar, categorical, mixture.
        critics (int, default 2): How many critics; targets use the lowest.
        atoms (int, default 51): Atoms of a categorical critic.
        support (tuple[float, float] | None, default None): The lowest and highest atom, in the reward's
            units; by default they follow the returns.
        mixture_components (int, default 5): Gaussians in a mixture critic.
        mixture_samples (int, default 20): Returns drawn for each action to make a mixture critic's
            target.
        mixture_scale (float, default 1.0): The first width of a mixture critic's Gaussians.
        policy_every (int, default 2): Updates between the policy's steps.
        noise_correlation (float, default 0.7): How much of the exploration noise carries over to the
            next decision.
        extra_losses (Any, default None): Python only: terms added to the policy's loss, by name.
        multi_objective (bool, default False): Give each objective its own critic and KL budget.
        conditioned (bool, default False): With mo-mpo, learn one policy for all preferences.
        kl_budgets (tuple[float, ...] | dict[str, float] | None, default None): The preference: each
            objective's ε, in order or by name. By default, `epsilon` for each.
        gammas (dict[str, float] | None, default None): With mo-mpo, discounts of their own for some
            objectives, e.g. {"energy": 0}.
        epsilon (float, default 0.3): The E-step's KL budget.
        epsilon_mean (float, default 0.02): The KL budget of the policy's mean.
        epsilon_stddev (float, default 0.01): The KL budget of the policy's spread.
        epsilon_discrete (float, default 0.02): The KL budget of a discrete policy.
        epsilon_penalty (float | None, default None): The KL budget of a penalty on actions out of
            bounds.
        per_dimension (bool, default True): Constrain each action dimension apart, rather than their
            sum.
        action_samples (int, default 4): Actions that the E-step weighs (N).
        mirrored (bool, default True): Sample those actions in pairs, on opposite sides of the mean.
        bootstrap (Literal['sample', 'mean', 'shared'], default 'sample'): Evaluate the next state by
            one sampled action (for one choice, the expectation), by the mean or likeliest action, or by
            the E-step's own samples. `shared` moves the E-step to the next state, so episodes' first
            states are not fitted. One of: sample, mean, shared.
        pessimism (Literal['always', 'dense'], default 'dense'): When targets use the lowest critic:
            always, or only in batches whose rewards are dense. One of: always, dense.
        squashed (bool, default True): Pass the Gaussian through tanh, rather than clip it.
        initial_stddev (float, default 0.8): The policy's first σ.
        stddev_range (tuple[float, float] | None, default (0.1, 1.5)): A floor and a cap for σ.
        prior_weight (float, default 0.1): The pull toward a broad policy (κ).
        prior_stddev (float, default 1.0): That broad policy's σ, for continuous actions.
        temperature (Literal['solved', 'learnt'], default 'solved'): Solve for η on each batch, or learn
            it. One of: solved, learnt.
        multipliers (Literal['log', 'softplus', 'clipped'], default 'log'): How the KL multipliers move:
            in log space, as published, or by clipped ascent (exact dual). One of: log, softplus,
            clipped.
        m_steps (int, default 1): Policy steps for each E-step; by default 5 with clipped multipliers.
        multiplier_rates (tuple[float, float, float], default (1.0, 100.0, 10.0)): Clipped multipliers'
            step sizes (ρ): for the mean, the spread, a discrete policy.
        multiplier_caps (tuple[float, float, float], default (10.0, 100.0, 10.0)): Clipped multipliers'
            largest values, in the same order.
        dual_lr (float, default 0.03): The learning rate of the temperature and multipliers.
        policy_target_every (int | None, default None): The policy target's own period.
        act_with_target (bool, default False): Act with the target policy and encoder.
        action_repeat (int, default 1): Environment steps for each decision.
        max_episode_steps (int | None, default None): A time limit in environment steps, for a task that
            has none or a longer one.
        objectives (Any, default ()): Names for a reward vector's parts, then any added objectives.
        reward_weights (tuple[float, ...] | dict[str, float] | None, default None): Weights that make
            several objectives one reward, in order or by name.
        cost_limits (dict[str, float] | None, default None): Limits on the mean over episodes of the sum
            of a value of `info`, e.g. {"wear": 2.5}.
        teams (dict[str, tuple[str, ...]] | Literal['shared', 'separate'], default 'shared'): Who shares
            weights: agents with equal spaces, none, or lists of agents by team name.
        team_reward (Literal['sum', 'mean'], default 'sum'): How agents' rewards combine, in training
            and logs. One of: sum, mean.
        rewards (Literal['individual', 'team'], default 'individual'): Whose reward an agent learns
            from: its own, or all agents' as `team_reward` combines them. One of: individual, team.
        frame_stack (int, default 1): How many of the latest observations the policy sees.
        critic_only (tuple[str, ...], default ()): Observation keys that the policy never sees.
        max_items (int | None, default None): The length to which `Sequence` observations are padded.
        images (Literal['auto', 'large', 'none'], default 'auto'): Which arrays get convolutions:
            pictures and grids; only bounded ones of 16 x 16 or more, scaled by their bounds (the
            default for your own encoder or algorithm); or none. One of: auto, large, none.
        double_precision (bool, default True): Keep what float32 would round off 64-bit observations.
            They take twice the room in replay.
        normalize_observations (bool, default True): Standardise observations by their running moments.
        normalize_returns (bool, default True): Scale rewards by the size of returns, and hold glitches
            back.
        critic_hidden (tuple[int, ...] | None, default None): The critics' layer widths; by default
            `hidden`.
        activation (Literal['relu', 'elu', 'tanh'], default 'relu'): The hidden layers' activation. One
            of: relu, elu, tanh.
        layer_norm (Literal['off', 'first', 'first-tanh', 'all'], default 'first'): Which layers have
            LayerNorm; first-tanh follows it with tanh. One of: off, first, first-tanh, all.
        memory_cell (Literal['gru', 'lstm'], default 'gru'): The kind of memory. One of: gru, lstm.
        memory_size (int, default 64): The memory's width.
        encoder (Any, default None): Python only: `fn(spec, key)` that makes your observation network.
        encoder_trained_by (Literal['critic', 'policy', 'both'], default 'critic'): Which loss trains
            the encoder and memory; with `critic_only`, both by default. One of: critic, policy, both.
        policy_lr (float | None, default None): The policy's own learning rate.
        critic_lr (float | None, default None): The critics' own learning rate.
        lr_schedule (Literal['constant', 'linear', 'cosine'], default 'linear'): How rates fall over
            `schedule_steps`. One of: constant, linear, cosine.
        lr_final (float, default 0.1): The share of the rate that is left as its schedule ends.
        schedule_steps (int | None, default None): Steps over which schedules run; by default `steps`.
        max_grad_norm (float | None, default None): Clip each group's gradient to this norm.
        clip_by (Literal['global', 'tensor'], default 'global'): Clip a group's whole gradient, or each
            tensor apart. One of: global, tensor.
        weight_decay (float, default 0.0): Each step shrinks weight matrices by this times the rate.
        groups (dict[str, GroupSettings] | None, default None): Each group's own lr, lr_schedule,
            lr_final, max_grad_norm, clip_by or weight_decay.
        start_from (str | None, default None): A run whose weights this one starts from.
        buffer_size (int | None, default None): Replay's capacity in rows; by default a million, or as
            many as fit in 2 GB.
        n_step (int, default 3): Rewards summed before bootstrapping.
        td_lambda (float, default 1.0): The chance that a replayed return takes in one more reward, up
            to `n_step` of them.
        learning_starts (int, default 1000): Steps of random actions before learning.
        updates_per_decision (float, default 0.5): Updates for each decision, e.g. 0.125.
        update_every (int, default 64): Decisions between bursts of updates (per worker, with workers).
        overlap (bool, default True): Collect during each burst of updates, with the weights from before
            it.
        tau (float, default 0.1): How far a target moves toward its network.
        target_every (int, default 1): Updates between moves of the targets.
        recency (float, default 0.0): Replay newer rows more often: 0 is evenly, and 1 in proportion to
            their place from the oldest.
        prioritized (bool, default False): Replay transitions with large errors more often.
        priority_exponent (float, default 0.6): How strongly errors decide what is replayed.
        importance_exponent (float, default 0.4): How fully importance weights undo that bias.
        sequence_length (int, default 16): Steps in each sequence that memory learns from.
        burn_in (int, default 0): Steps that warm the memory up before each sequence, with no gradient.
        hindsight (bool, default False): Replay most steps with a goal that was reached later. It needs
            `compute_reward`.
        demonstrations (Any, default None): Episodes to load into replay: a local Minari data set's id
            or folder or, in Python, a list.
        closeness (float, default 0.0): How near the policy stays to a Dataset's actions: higher is
            nearer, and 0 sets it free. With a Dataset the default is 1.
        eval_every (int | None, default None): Steps between evaluations: 0 for never; by default a
            tenth of the run.
        eval_episodes (int, default 10): Episodes in each evaluation.
        eval_env (Any, default None): Another environment to evaluate on.
        best_metric (str | None, default None): The metric whose highest value picks the best policy; by
            default eval/return.
        info_keys (tuple[str, ...], default ()): Values to read from `info` as an episode ends.
        info_sums (tuple[str, ...], default ()): Values of `info` to add up over each episode, logged as
            `<key>_sum`.
        log_every (int | None, default None): Steps between rows of metrics; by default a fiftieth of
            the run.
        histograms (bool, default False): Log each group's weights and gradients too.
        trackers (tuple[Literal['wandb', 'mlflow'], ...], default ()): Which of wandb and mlflow get the
            metrics and settings too.
        progress (bool, default True): Show progress on standard error.
        checkpoint_every (int | None, default None): Steps between checkpoints: 0 for only the last; by
            default a fifth of the run, or ten minutes if sooner.
        keep_checkpoints (int, default 2): How many checkpoints are kept.
        replay_episodes (bool, default True): On resuming, restore episodes by repeating their actions.
            Off for hardware.
        jit (bool, default True): False runs eagerly, for breakpoints.
        bfloat16 (Literal['off', 'targets', 'all'], default 'off'): Which of an update's large products
            take bfloat16 inputs. Only some processors gain by it. One of: off, targets, all.
        max_retraces (int, default 8): Compilations of one function before it counts as a fault.
        devices (int, default 1): Accelerators of this machine that share each batch.
        workers (int, default 0): Ray rollout workers.
        gradient_workers (int | bool, default 0): Ray workers that hold replay and compute gradients;
            true for one beside each rollout worker.
        ray_address (str | None, default None): A Ray cluster to join; by default a local one.
        worker_resources (dict[str, float] | None, default None): What each worker needs, e.g. {"CPU":
            1}.
        env_timeout (float, default 300.0): Seconds before an environment or a worker counts as hung.
        max_restarts (int, default 5): Restarts of workers or subprocesses before the run stops.

    Example:
        tandem.train(tandem.MPO(critic="categorical"), "Pendulum-v1", steps=15_000)
    """

    def __init__(
        self,
        *,
        steps: int = 100000,
        seed: int = 0,
        preset: Literal["fast", "sample-efficient", "reference"] = "fast",
        lr: float = 0.002,
        gamma: float = 0.98,
        batch_size: int = 128,
        hidden: tuple[int, ...] = (128, 128),
        num_envs: int = 4,
        recurrent: bool = False,
        env_kwargs: dict[str, Any] | None = None,
        opponent: Any = None,
        eval_opponent: Any = None,
        pool_size: int = 10,
        pool_share: float = 0.25,
        critic_view: Literal["own", "global"] = "own",
        atari_preprocessing: bool = True,
        several_agents: bool | None = None,
        action_range: tuple[float, float] | None = None,
        max_joint_actions: int = 65536,
        reward_clip: float | None = None,
        one_hot_up_to: int = 0,
        convolutions: tuple[tuple[int, int, int], ...] | None = None,
        image_features: int = 64,
        subprocesses: int | bool = 0,
        novelty: float = 0.7,
        smoothness: float = 0.0,
        critic: Literal["scalar", "categorical", "mixture"] = "scalar",
        critics: int = 2,
        atoms: int = 51,
        support: tuple[float, float] | None = None,
        mixture_components: int = 5,
        mixture_samples: int = 20,
        mixture_scale: float = 1.0,
        policy_every: int = 2,
        noise_correlation: float = 0.7,
        extra_losses: Any = None,
        multi_objective: bool = False,
        conditioned: bool = False,
        kl_budgets: tuple[float, ...] | dict[str, float] | None = None,
        gammas: dict[str, float] | None = None,
        epsilon: float = 0.3,
        epsilon_mean: float = 0.02,
        epsilon_stddev: float = 0.01,
        epsilon_discrete: float = 0.02,
        epsilon_penalty: float | None = None,
        per_dimension: bool = True,
        action_samples: int = 4,
        mirrored: bool = True,
        bootstrap: Literal["sample", "mean", "shared"] = "sample",
        pessimism: Literal["always", "dense"] = "dense",
        squashed: bool = True,
        initial_stddev: float = 0.8,
        stddev_range: tuple[float, float] | None = (0.1, 1.5),
        prior_weight: float = 0.1,
        prior_stddev: float = 1.0,
        temperature: Literal["solved", "learnt"] = "solved",
        multipliers: Literal["log", "softplus", "clipped"] = "log",
        m_steps: int = 1,
        multiplier_rates: tuple[float, float, float] = (1.0, 100.0, 10.0),
        multiplier_caps: tuple[float, float, float] = (10.0, 100.0, 10.0),
        dual_lr: float = 0.03,
        policy_target_every: int | None = None,
        act_with_target: bool = False,
        action_repeat: int = 1,
        max_episode_steps: int | None = None,
        objectives: Any = (),
        reward_weights: tuple[float, ...] | dict[str, float] | None = None,
        cost_limits: dict[str, float] | None = None,
        teams: dict[str, tuple[str, ...]] | Literal["shared", "separate"] = "shared",
        team_reward: Literal["sum", "mean"] = "sum",
        rewards: Literal["individual", "team"] = "individual",
        frame_stack: int = 1,
        critic_only: tuple[str, ...] = (),
        max_items: int | None = None,
        images: Literal["auto", "large", "none"] = "auto",
        double_precision: bool = True,
        normalize_observations: bool = True,
        normalize_returns: bool = True,
        critic_hidden: tuple[int, ...] | None = None,
        activation: Literal["relu", "elu", "tanh"] = "relu",
        layer_norm: Literal["off", "first", "first-tanh", "all"] = "first",
        memory_cell: Literal["gru", "lstm"] = "gru",
        memory_size: int = 64,
        encoder: Any = None,
        encoder_trained_by: Literal["critic", "policy", "both"] = "critic",
        policy_lr: float | None = None,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear", "cosine"] = "linear",
        lr_final: float = 0.1,
        schedule_steps: int | None = None,
        max_grad_norm: float | None = None,
        clip_by: Literal["global", "tensor"] = "global",
        weight_decay: float = 0.0,
        groups: dict[str, GroupSettings] | None = None,
        start_from: str | None = None,
        buffer_size: int | None = None,
        n_step: int = 3,
        td_lambda: float = 1.0,
        learning_starts: int = 1000,
        updates_per_decision: float = 0.5,
        update_every: int = 64,
        overlap: bool = True,
        tau: float = 0.1,
        target_every: int = 1,
        recency: float = 0.0,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        sequence_length: int = 16,
        burn_in: int = 0,
        hindsight: bool = False,
        demonstrations: Any = None,
        closeness: float = 0.0,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        eval_env: Any = None,
        best_metric: str | None = None,
        info_keys: tuple[str, ...] = (),
        info_sums: tuple[str, ...] = (),
        log_every: int | None = None,
        histograms: bool = False,
        trackers: tuple[Literal["wandb", "mlflow"], ...] = (),
        progress: bool = True,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        replay_episodes: bool = True,
        jit: bool = True,
        bfloat16: Literal["off", "targets", "all"] = "off",
        max_retraces: int = 8,
        devices: int = 1,
        workers: int = 0,
        gradient_workers: int | bool = 0,
        ray_address: str | None = None,
        worker_resources: dict[str, float] | None = None,
        env_timeout: float = 300.0,
        max_restarts: int = 5,
    ) -> None: ...

class PPO(ppo.PPO):
    """Proximal policy optimisation: PPO for one agent; IPPO and MAPPO for several.

    Args:
        steps (int, default 100000): Environment steps in all, over every copy.
        seed (int, default 0): Seeds everything that is random.
        preset (Literal['fast', 'sample-efficient', 'reference'], default 'fast'): Least time to a good
            policy, fewest steps, or the published settings. One of: fast, sample-efficient, reference.
        lr (float, default 0.002): Every network's learning rate.
        gamma (float, default 0.99): The discount for each decision. With discrete actions, MPO and SAC
            default to 0.99.
        batch_size (int, default 256): Rows of a rollout in a minibatch (per worker), rounded up to
            divide it; with memory, whole copies.
        hidden (tuple[int, ...], default (64, 64)): Hidden layers' widths; [] for none.
        num_envs (int, default 8): Copies of the environment (per worker, with workers).
        recurrent (bool, default False): Give the policy a memory.
        env_kwargs (dict[str, Any] | None, default None): Arguments for the environment's maker.
        opponent (Any, default None): Who plays the other seats: self (the default in a turn-based
            game), random, a run's folder or file.py:function; or one of those for each team or agent.
        eval_opponent (Any, default None): The same, in evaluations; by default `opponent`, with random
            for self.
        pool_size (int, default 10): Past policies that self-play keeps; it adds one 50 times in a run.
        pool_share (float, default 0.25): The share of self-play's episodes against a past policy.
        atari_preprocessing (bool, default True): Give an ALE/... game the standard preprocessing, with
            frame_stack=4 and reward_clip=1.
        several_agents (bool | None, default None): Whether Tuple spaces have an entry for each agent;
            by default so if `n_agents` says as many.
        action_range (tuple[float, float] | None, default None): The lowest and highest value of actions
            that their space leaves unbounded.
        max_joint_actions (int, default 65536): Up to this many combinations, an action's discrete parts
            are one choice; beyond, each is its own. The built-in algorithms default to 64 where nothing
            needs one choice.
        reward_clip (float | None, default None): Learn from each decision's reward clipped to ± this.
            Logged returns are not clipped.
        one_hot_up_to (int, default 0): Read an integer `Box` one-hot too, if that takes no more inputs.
            With `conditioned`, 256.
        convolutions (tuple[tuple[int, int, int], ...] | None, default None): An image encoder's layers,
            each as [channels, kernel, stride]; by default they follow its size.
        image_features (int, default 64): How many features each image is encoded as.
        subprocesses (int | bool, default 0): Local processes that share the copies of a slow simulator;
            true for one each.
        rollout_length (int, default 128): Decisions of each copy between updates.
        smoothness (float, default 0.0): The weight of a penalty on the change between successive
            continuous actions. Begin with 1 for the MPO family, and with 0.01 for the others.
        critic_view (Literal['own', 'global'], default 'own'): What a critic sees: its agent's
            observation (IPPO), or the global state too (MAPPO). One of: own, global.
        epochs (int, default 4): Passes over each rollout.
        gae_lambda (float, default 0.95): How far advantages look ahead (λ).
        clip (float, default 0.2): How far the probability ratio may move from 1.
        target_kl (float | None, default None): End an update once a minibatch's KL from the policy that
            acted is over 1.5 times this.
        adaptive_lr (bool, default False): Raise and lower the rates to keep the KL near `target_kl`, by
            default 0.01, and never stop early.
        value_clip (float | None, default None): How far a value may move in an update, in the critic's
            units.
        entropy_weight (float, default 0.01): The weight of the entropy bonus (β). More for mixed
            actions, MAPPO and games.
        value_weight (float, default 1.0): The weight of the critic's loss.
        initial_stddev (float, default 0.6): A continuous policy's first σ, with actions scaled to ±1.
        extra_losses (Any, default None): Python only: terms added to the policy's loss, by name.
        action_repeat (int, default 1): Environment steps for each decision.
        max_episode_steps (int | None, default None): A time limit in environment steps, for a task that
            has none or a longer one.
        objectives (Any, default ()): Names for a reward vector's parts, then any added objectives.
        reward_weights (tuple[float, ...] | dict[str, float] | None, default None): Weights that make
            several objectives one reward, in order or by name.
        cost_limits (dict[str, float] | None, default None): Limits on the mean over episodes of the sum
            of a value of `info`, e.g. {"wear": 2.5}.
        teams (dict[str, tuple[str, ...]] | Literal['shared', 'separate'], default 'shared'): Who shares
            weights: agents with equal spaces, none, or lists of agents by team name.
        team_reward (Literal['sum', 'mean'], default 'sum'): How agents' rewards combine, in training
            and logs. One of: sum, mean.
        rewards (Literal['individual', 'team'], default 'individual'): Whose reward an agent learns
            from: its own, or all agents' as `team_reward` combines them. One of: individual, team.
        frame_stack (int, default 1): How many of the latest observations the policy sees.
        critic_only (tuple[str, ...], default ()): Observation keys that the policy never sees.
        max_items (int | None, default None): The length to which `Sequence` observations are padded.
        images (Literal['auto', 'large', 'none'], default 'auto'): Which arrays get convolutions:
            pictures and grids; only bounded ones of 16 x 16 or more, scaled by their bounds (the
            default for your own encoder or algorithm); or none. One of: auto, large, none.
        double_precision (bool, default True): Keep what float32 would round off 64-bit observations.
            They take twice the room in replay.
        normalize_observations (bool, default True): Standardise observations by their running moments.
        normalize_returns (bool, default True): Scale rewards by the size of returns, and hold glitches
            back.
        critic_hidden (tuple[int, ...] | None, default None): The critics' layer widths; by default
            `hidden`.
        activation (Literal['relu', 'elu', 'tanh'], default 'relu'): The hidden layers' activation. One
            of: relu, elu, tanh.
        layer_norm (Literal['off', 'first', 'first-tanh', 'all'], default 'first'): Which layers have
            LayerNorm; first-tanh follows it with tanh. One of: off, first, first-tanh, all.
        input_norm (bool, default False): Apply LayerNorm to the observation's features and to the
            global state, if they number 3 or more.
        memory_cell (Literal['gru', 'lstm'], default 'gru'): The kind of memory. One of: gru, lstm.
        memory_size (int, default 64): The memory's width.
        encoder (Any, default None): Python only: `fn(spec, key)` that makes your observation network.
        encoder_trained_by (Literal['critic', 'policy', 'both'], default 'both'): Which loss trains the
            encoder and memory. One of: critic, policy, both.
        policy_lr (float | None, default None): The policies' own learning rate.
        critic_lr (float | None, default None): The critics' own learning rate.
        lr_schedule (Literal['constant', 'linear', 'cosine'], default 'linear'): How rates fall over
            `schedule_steps`. One of: constant, linear, cosine.
        lr_final (float, default 0.1): The share of the rate that is left as its schedule ends.
        schedule_steps (int | None, default None): Steps over which schedules run; by default `steps`.
        max_grad_norm (float | None, default 0.5): Clip each group's gradient to this norm.
        clip_by (Literal['global', 'tensor'], default 'global'): Clip a group's whole gradient, or each
            tensor apart. One of: global, tensor.
        weight_decay (float, default 0.0): Each step shrinks weight matrices by this times the rate.
        groups (dict[str, GroupSettings] | None, default None): Each group's own lr, lr_schedule,
            lr_final, max_grad_norm, clip_by or weight_decay.
        start_from (str | None, default None): A run whose weights this one starts from.
        eval_every (int | None, default None): Steps between evaluations: 0 for never; by default a
            tenth of the run.
        eval_episodes (int, default 10): Episodes in each evaluation.
        eval_env (Any, default None): Another environment to evaluate on.
        best_metric (str | None, default None): The metric whose highest value picks the best policy; by
            default eval/return.
        info_keys (tuple[str, ...], default ()): Values to read from `info` as an episode ends.
        info_sums (tuple[str, ...], default ()): Values of `info` to add up over each episode, logged as
            `<key>_sum`.
        log_every (int | None, default None): Steps between rows of metrics; by default a fiftieth of
            the run.
        histograms (bool, default False): Log each group's weights and gradients too.
        trackers (tuple[Literal['wandb', 'mlflow'], ...], default ()): Which of wandb and mlflow get the
            metrics and settings too.
        progress (bool, default True): Show progress on standard error.
        checkpoint_every (int | None, default None): Steps between checkpoints: 0 for only the last; by
            default a fifth of the run, or ten minutes if sooner.
        keep_checkpoints (int, default 2): How many checkpoints are kept.
        replay_episodes (bool, default True): On resuming, restore episodes by repeating their actions.
            Off for hardware.
        jit (bool, default True): False runs eagerly, for breakpoints.
        bfloat16 (Literal['off', 'targets', 'all'], default 'off'): Which of an update's large products
            take bfloat16 inputs. Only some processors gain by it. One of: off, targets, all.
        max_retraces (int, default 8): Compilations of one function before it counts as a fault.
        devices (int, default 1): Accelerators of this machine that share each batch.
        workers (int, default 0): Ray rollout workers.
        ray_address (str | None, default None): A Ray cluster to join; by default a local one.
        worker_resources (dict[str, float] | None, default None): What each worker needs, e.g. {"CPU":
            1}.
        env_timeout (float, default 300.0): Seconds before an environment or a worker counts as hung.
        max_restarts (int, default 5): Restarts of workers or subprocesses before the run stops.

    Example:
        tandem.train(tandem.PPO(epochs=8), "CartPole-v1", steps=50_000)
    """

    def __init__(
        self,
        *,
        steps: int = 100000,
        seed: int = 0,
        preset: Literal["fast", "sample-efficient", "reference"] = "fast",
        lr: float = 0.002,
        gamma: float = 0.99,
        batch_size: int = 256,
        hidden: tuple[int, ...] = (64, 64),
        num_envs: int = 8,
        recurrent: bool = False,
        env_kwargs: dict[str, Any] | None = None,
        opponent: Any = None,
        eval_opponent: Any = None,
        pool_size: int = 10,
        pool_share: float = 0.25,
        atari_preprocessing: bool = True,
        several_agents: bool | None = None,
        action_range: tuple[float, float] | None = None,
        max_joint_actions: int = 65536,
        reward_clip: float | None = None,
        one_hot_up_to: int = 0,
        convolutions: tuple[tuple[int, int, int], ...] | None = None,
        image_features: int = 64,
        subprocesses: int | bool = 0,
        rollout_length: int = 128,
        smoothness: float = 0.0,
        critic_view: Literal["own", "global"] = "own",
        epochs: int = 4,
        gae_lambda: float = 0.95,
        clip: float = 0.2,
        target_kl: float | None = None,
        adaptive_lr: bool = False,
        value_clip: float | None = None,
        entropy_weight: float = 0.01,
        value_weight: float = 1.0,
        initial_stddev: float = 0.6,
        extra_losses: Any = None,
        action_repeat: int = 1,
        max_episode_steps: int | None = None,
        objectives: Any = (),
        reward_weights: tuple[float, ...] | dict[str, float] | None = None,
        cost_limits: dict[str, float] | None = None,
        teams: dict[str, tuple[str, ...]] | Literal["shared", "separate"] = "shared",
        team_reward: Literal["sum", "mean"] = "sum",
        rewards: Literal["individual", "team"] = "individual",
        frame_stack: int = 1,
        critic_only: tuple[str, ...] = (),
        max_items: int | None = None,
        images: Literal["auto", "large", "none"] = "auto",
        double_precision: bool = True,
        normalize_observations: bool = True,
        normalize_returns: bool = True,
        critic_hidden: tuple[int, ...] | None = None,
        activation: Literal["relu", "elu", "tanh"] = "relu",
        layer_norm: Literal["off", "first", "first-tanh", "all"] = "first",
        input_norm: bool = False,
        memory_cell: Literal["gru", "lstm"] = "gru",
        memory_size: int = 64,
        encoder: Any = None,
        encoder_trained_by: Literal["critic", "policy", "both"] = "both",
        policy_lr: float | None = None,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear", "cosine"] = "linear",
        lr_final: float = 0.1,
        schedule_steps: int | None = None,
        max_grad_norm: float | None = 0.5,
        clip_by: Literal["global", "tensor"] = "global",
        weight_decay: float = 0.0,
        groups: dict[str, GroupSettings] | None = None,
        start_from: str | None = None,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        eval_env: Any = None,
        best_metric: str | None = None,
        info_keys: tuple[str, ...] = (),
        info_sums: tuple[str, ...] = (),
        log_every: int | None = None,
        histograms: bool = False,
        trackers: tuple[Literal["wandb", "mlflow"], ...] = (),
        progress: bool = True,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        replay_episodes: bool = True,
        jit: bool = True,
        bfloat16: Literal["off", "targets", "all"] = "off",
        max_retraces: int = 8,
        devices: int = 1,
        workers: int = 0,
        ray_address: str | None = None,
        worker_resources: dict[str, float] | None = None,
        env_timeout: float = 300.0,
        max_restarts: int = 5,
    ) -> None: ...

class QLearning(q_learning.QLearning):
    """Double Q-learning: DQN for one agent; IQL, VDN and QMIX for several.

    Args:
        steps (int, default 100000): Environment steps in all, over every copy.
        seed (int, default 0): Seeds everything that is random.
        preset (Literal['fast', 'sample-efficient', 'reference'], default 'fast'): Least time to a good
            policy, fewest steps, or the published settings. One of: fast, sample-efficient, reference.
        lr (float, default 0.002): Every network's learning rate.
        gamma (float, default 0.99): The discount for each decision. With discrete actions, MPO and SAC
            default to 0.99.
        batch_size (int, default 128): Transitions in a batch; with memory, cut into whole sequences.
        hidden (tuple[int, ...], default (64, 64)): Hidden layers' widths; [] for none.
        num_envs (int, default 16): Copies of the environment (per worker, with workers).
        recurrent (bool, default False): Give the policy a memory.
        env_kwargs (dict[str, Any] | None, default None): Arguments for the environment's maker.
        opponent (Any, default None): Who plays the other seats: self (the default in a turn-based
            game), random, a run's folder or file.py:function; or one of those for each team or agent.
        eval_opponent (Any, default None): The same, in evaluations; by default `opponent`, with random
            for self.
        pool_size (int, default 10): Past policies that self-play keeps; it adds one 50 times in a run.
        pool_share (float, default 0.25): The share of self-play's episodes against a past policy.
        atari_preprocessing (bool, default True): Give an ALE/... game the standard preprocessing, with
            frame_stack=4 and reward_clip=1.
        several_agents (bool | None, default None): Whether Tuple spaces have an entry for each agent;
            by default so if `n_agents` says as many.
        action_range (tuple[float, float] | None, default None): The lowest and highest value of actions
            that their space leaves unbounded.
        max_joint_actions (int, default 65536): Up to this many combinations, an action's discrete parts
            are one choice; beyond, each is its own. The built-in algorithms default to 64 where nothing
            needs one choice.
        reward_clip (float | None, default None): Learn from each decision's reward clipped to ± this.
            Logged returns are not clipped.
        one_hot_up_to (int, default 0): Read an integer `Box` one-hot too, if that takes no more inputs.
            With `conditioned`, 256.
        convolutions (tuple[tuple[int, int, int], ...] | None, default None): An image encoder's layers,
            each as [channels, kernel, stride]; by default they follow its size.
        image_features (int, default 64): How many features each image is encoded as.
        subprocesses (int | bool, default 0): Local processes that share the copies of a slow simulator;
            true for one each.
        novelty (float, default 0.7): The share of decisions that seek new states, until rewards tell
            states apart; 0 for none. For one agent only.
        mixer (Literal['none', 'sum', 'monotonic'], default 'none'): How agents' values make the team's:
            not at all (IQL), a sum (VDN), or a network (QMIX). One of: none, sum, monotonic.
        mixer_width (int, default 32): The monotonic mixer's hidden width.
        hypernet_width (int, default 64): The hidden width of the networks that give that mixer its
            weights.
        mixer_lr_share (float, default 0.15): The monotonic mixer's rate as a share of `lr`. One that
            outruns the agents can diverge.
        optimizer (Literal['adam', 'rmsprop'], default 'adam'): Every network's optimiser. One of: adam,
            rmsprop.
        epsilon (float, default 0.05): The chance of a random action, once it has fallen.
        epsilon_start (float, default 1.0): That chance as the run starts.
        epsilon_steps (int | None, default None): Steps over which it falls; by default a fifth of
            `schedule_steps`, or 100,000 if that is less.
        action_repeat (int, default 1): Environment steps for each decision.
        max_episode_steps (int | None, default None): A time limit in environment steps, for a task that
            has none or a longer one.
        objectives (Any, default ()): Names for a reward vector's parts, then any added objectives.
        reward_weights (tuple[float, ...] | dict[str, float] | None, default None): Weights that make
            several objectives one reward, in order or by name.
        teams (dict[str, tuple[str, ...]] | Literal['shared', 'separate'], default 'shared'): Who shares
            weights: agents with equal spaces, none, or lists of agents by team name.
        team_reward (Literal['sum', 'mean'], default 'sum'): How agents' rewards combine, in training
            and logs. One of: sum, mean.
        rewards (Literal['individual', 'team'], default 'individual'): Whose reward an agent learns
            from: its own, or all agents' as `team_reward` combines them. One of: individual, team.
        frame_stack (int, default 1): How many of the latest observations the policy sees.
        critic_only (tuple[str, ...], default ()): Observation keys that the policy never sees.
        max_items (int | None, default None): The length to which `Sequence` observations are padded.
        images (Literal['auto', 'large', 'none'], default 'auto'): Which arrays get convolutions:
            pictures and grids; only bounded ones of 16 x 16 or more, scaled by their bounds (the
            default for your own encoder or algorithm); or none. One of: auto, large, none.
        double_precision (bool, default True): Keep what float32 would round off 64-bit observations.
            They take twice the room in replay.
        normalize_observations (bool, default True): Standardise observations by their running moments.
        normalize_returns (bool, default True): Scale rewards by the size of returns, and hold glitches
            back.
        activation (Literal['relu', 'elu', 'tanh'], default 'relu'): The hidden layers' activation. One
            of: relu, elu, tanh.
        layer_norm (Literal['off', 'first', 'first-tanh', 'all'], default 'first'): Which layers have
            LayerNorm; first-tanh follows it with tanh. One of: off, first, first-tanh, all.
        memory_cell (Literal['gru', 'lstm'], default 'gru'): The kind of memory. One of: gru, lstm.
        memory_size (int, default 64): The memory's width.
        encoder (Any, default None): Python only: `fn(spec, key)` that makes your observation network.
        lr_schedule (Literal['constant', 'linear', 'cosine'], default 'linear'): How rates fall over
            `schedule_steps`. One of: constant, linear, cosine.
        lr_final (float, default 0.1): The share of the rate that is left as its schedule ends.
        schedule_steps (int | None, default None): Steps over which schedules run; by default `steps`.
        max_grad_norm (float | None, default 10.0): Clip each group's gradient to this norm.
        clip_by (Literal['global', 'tensor'], default 'global'): Clip a group's whole gradient, or each
            tensor apart. One of: global, tensor.
        weight_decay (float, default 0.0): Each step shrinks weight matrices by this times the rate.
        groups (dict[str, GroupSettings] | None, default None): Each group's own lr, lr_schedule,
            lr_final, max_grad_norm, clip_by or weight_decay.
        start_from (str | None, default None): A run whose weights this one starts from.
        buffer_size (int | None, default None): Replay's capacity in rows; by default a million, or as
            many as fit in 2 GB.
        n_step (int, default 3): Rewards summed before bootstrapping.
        td_lambda (float, default 1.0): The chance that a replayed return takes in one more reward, up
            to `n_step` of them.
        learning_starts (int, default 1000): Steps of random actions before learning.
        updates_per_decision (float, default 0.125): Updates for each decision, e.g. 0.125.
        update_every (int, default 256): Decisions between bursts of updates (per worker, with workers).
        overlap (bool, default True): Collect during each burst of updates, with the weights from before
            it.
        tau (float, default 0.02): How far a target moves toward its network.
        target_every (int, default 1): Updates between moves of the targets.
        recency (float, default 0.0): Replay newer rows more often: 0 is evenly, and 1 in proportion to
            their place from the oldest.
        prioritized (bool, default False): Replay transitions with large errors more often.
        priority_exponent (float, default 0.6): How strongly errors decide what is replayed.
        importance_exponent (float, default 0.4): How fully importance weights undo that bias.
        sequence_length (int, default 16): Steps in each sequence that memory learns from.
        burn_in (int, default 0): Steps that warm the memory up before each sequence, with no gradient.
        hindsight (bool, default False): Replay most steps with a goal that was reached later. It needs
            `compute_reward`.
        demonstrations (Any, default None): Episodes to load into replay: a local Minari data set's id
            or folder or, in Python, a list.
        closeness (float, default 0.0): How near the policy stays to a Dataset's actions: higher is
            nearer, and 0 sets it free. With a Dataset the default is 1.
        eval_every (int | None, default None): Steps between evaluations: 0 for never; by default a
            tenth of the run.
        eval_episodes (int, default 10): Episodes in each evaluation.
        eval_env (Any, default None): Another environment to evaluate on.
        best_metric (str | None, default None): The metric whose highest value picks the best policy; by
            default eval/return.
        info_keys (tuple[str, ...], default ()): Values to read from `info` as an episode ends.
        info_sums (tuple[str, ...], default ()): Values of `info` to add up over each episode, logged as
            `<key>_sum`.
        log_every (int | None, default None): Steps between rows of metrics; by default a fiftieth of
            the run.
        histograms (bool, default False): Log each group's weights and gradients too.
        trackers (tuple[Literal['wandb', 'mlflow'], ...], default ()): Which of wandb and mlflow get the
            metrics and settings too.
        progress (bool, default True): Show progress on standard error.
        checkpoint_every (int | None, default None): Steps between checkpoints: 0 for only the last; by
            default a fifth of the run, or ten minutes if sooner.
        keep_checkpoints (int, default 2): How many checkpoints are kept.
        replay_episodes (bool, default True): On resuming, restore episodes by repeating their actions.
            Off for hardware.
        jit (bool, default True): False runs eagerly, for breakpoints.
        bfloat16 (Literal['off', 'targets', 'all'], default 'off'): Which of an update's large products
            take bfloat16 inputs. Only some processors gain by it. One of: off, targets, all.
        max_retraces (int, default 8): Compilations of one function before it counts as a fault.
        devices (int, default 1): Accelerators of this machine that share each batch.
        workers (int, default 0): Ray rollout workers.
        gradient_workers (int | bool, default 0): Ray workers that hold replay and compute gradients;
            true for one beside each rollout worker.
        ray_address (str | None, default None): A Ray cluster to join; by default a local one.
        worker_resources (dict[str, float] | None, default None): What each worker needs, e.g. {"CPU":
            1}.
        env_timeout (float, default 300.0): Seconds before an environment or a worker counts as hung.
        max_restarts (int, default 5): Restarts of workers or subprocesses before the run stops.

    Example:
        qmix = tandem.QLearning(mixer="monotonic")
    """

    def __init__(
        self,
        *,
        steps: int = 100000,
        seed: int = 0,
        preset: Literal["fast", "sample-efficient", "reference"] = "fast",
        lr: float = 0.002,
        gamma: float = 0.99,
        batch_size: int = 128,
        hidden: tuple[int, ...] = (64, 64),
        num_envs: int = 16,
        recurrent: bool = False,
        env_kwargs: dict[str, Any] | None = None,
        opponent: Any = None,
        eval_opponent: Any = None,
        pool_size: int = 10,
        pool_share: float = 0.25,
        atari_preprocessing: bool = True,
        several_agents: bool | None = None,
        action_range: tuple[float, float] | None = None,
        max_joint_actions: int = 65536,
        reward_clip: float | None = None,
        one_hot_up_to: int = 0,
        convolutions: tuple[tuple[int, int, int], ...] | None = None,
        image_features: int = 64,
        subprocesses: int | bool = 0,
        novelty: float = 0.7,
        mixer: Literal["none", "sum", "monotonic"] = "none",
        mixer_width: int = 32,
        hypernet_width: int = 64,
        mixer_lr_share: float = 0.15,
        optimizer: Literal["adam", "rmsprop"] = "adam",
        epsilon: float = 0.05,
        epsilon_start: float = 1.0,
        epsilon_steps: int | None = None,
        action_repeat: int = 1,
        max_episode_steps: int | None = None,
        objectives: Any = (),
        reward_weights: tuple[float, ...] | dict[str, float] | None = None,
        teams: dict[str, tuple[str, ...]] | Literal["shared", "separate"] = "shared",
        team_reward: Literal["sum", "mean"] = "sum",
        rewards: Literal["individual", "team"] = "individual",
        frame_stack: int = 1,
        critic_only: tuple[str, ...] = (),
        max_items: int | None = None,
        images: Literal["auto", "large", "none"] = "auto",
        double_precision: bool = True,
        normalize_observations: bool = True,
        normalize_returns: bool = True,
        activation: Literal["relu", "elu", "tanh"] = "relu",
        layer_norm: Literal["off", "first", "first-tanh", "all"] = "first",
        memory_cell: Literal["gru", "lstm"] = "gru",
        memory_size: int = 64,
        encoder: Any = None,
        lr_schedule: Literal["constant", "linear", "cosine"] = "linear",
        lr_final: float = 0.1,
        schedule_steps: int | None = None,
        max_grad_norm: float | None = 10.0,
        clip_by: Literal["global", "tensor"] = "global",
        weight_decay: float = 0.0,
        groups: dict[str, GroupSettings] | None = None,
        start_from: str | None = None,
        buffer_size: int | None = None,
        n_step: int = 3,
        td_lambda: float = 1.0,
        learning_starts: int = 1000,
        updates_per_decision: float = 0.125,
        update_every: int = 256,
        overlap: bool = True,
        tau: float = 0.02,
        target_every: int = 1,
        recency: float = 0.0,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        sequence_length: int = 16,
        burn_in: int = 0,
        hindsight: bool = False,
        demonstrations: Any = None,
        closeness: float = 0.0,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        eval_env: Any = None,
        best_metric: str | None = None,
        info_keys: tuple[str, ...] = (),
        info_sums: tuple[str, ...] = (),
        log_every: int | None = None,
        histograms: bool = False,
        trackers: tuple[Literal["wandb", "mlflow"], ...] = (),
        progress: bool = True,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        replay_episodes: bool = True,
        jit: bool = True,
        bfloat16: Literal["off", "targets", "all"] = "off",
        max_retraces: int = 8,
        devices: int = 1,
        workers: int = 0,
        gradient_workers: int | bool = 0,
        ray_address: str | None = None,
        worker_resources: dict[str, float] | None = None,
        env_timeout: float = 300.0,
        max_restarts: int = 5,
    ) -> None: ...

class SAC(sac.SAC):
    """Soft actor-critic, for continuous or discrete actions.

    Args:
        steps (int, default 100000): Environment steps in all, over every copy.
        seed (int, default 0): Seeds everything that is random.
        preset (Literal['fast', 'sample-efficient', 'reference'], default 'fast'): Least time to a good
            policy, fewest steps, or the published settings. One of: fast, sample-efficient, reference.
        lr (float, default 0.001): Every network's learning rate.
        gamma (float, default 0.98): The discount for each decision. With discrete actions, MPO and SAC
            default to 0.99.
        batch_size (int, default 128): Transitions in a batch; with memory, cut into whole sequences.
        hidden (tuple[int, ...], default (128, 128)): Hidden layers' widths; [] for none.
        num_envs (int, default 8): Copies of the environment (per worker, with workers).
        recurrent (bool, default False): Give the policy a memory.
        env_kwargs (dict[str, Any] | None, default None): Arguments for the environment's maker.
        opponent (Any, default None): Who plays the other seats: self (the default in a turn-based
            game), random, a run's folder or file.py:function; or one of those for each team or agent.
        eval_opponent (Any, default None): The same, in evaluations; by default `opponent`, with random
            for self.
        pool_size (int, default 10): Past policies that self-play keeps; it adds one 50 times in a run.
        pool_share (float, default 0.25): The share of self-play's episodes against a past policy.
        critic_view (Literal['own', 'global'], default 'own'): What a critic sees: its agent's
            observation and action, or the state and all actions too. One of: own, global.
        atari_preprocessing (bool, default True): Give an ALE/... game the standard preprocessing, with
            frame_stack=4 and reward_clip=1.
        several_agents (bool | None, default None): Whether Tuple spaces have an entry for each agent;
            by default so if `n_agents` says as many.
        action_range (tuple[float, float] | None, default None): The lowest and highest value of actions
            that their space leaves unbounded.
        max_joint_actions (int, default 65536): Up to this many combinations, an action's discrete parts
            are one choice; beyond, each is its own. The built-in algorithms default to 64 where nothing
            needs one choice.
        reward_clip (float | None, default None): Learn from each decision's reward clipped to ± this.
            Logged returns are not clipped.
        one_hot_up_to (int, default 0): Read an integer `Box` one-hot too, if that takes no more inputs.
            With `conditioned`, 256.
        convolutions (tuple[tuple[int, int, int], ...] | None, default None): An image encoder's layers,
            each as [channels, kernel, stride]; by default they follow its size.
        image_features (int, default 64): How many features each image is encoded as.
        subprocesses (int | bool, default 0): Local processes that share the copies of a slow simulator;
            true for one each.
        novelty (float, default 0.7): The share of decisions that seek new states, until rewards tell
            states apart; 0 for none. For one agent only.
        smoothness (float, default 0.0): The weight of a penalty on the change between successive
            continuous actions. Begin with 1 for the MPO family, and with 0.01 for the others.
        critic (Literal['scalar', 'categorical', 'mixture'], default 'scalar'): What the critic
            predicts. One of: scalar, categorical, mixture.
        critics (int, default 2): How many critics; targets use the lowest.
        atoms (int, default 51): Atoms of a categorical critic.
        support (tuple[float, float] | None, default None): The lowest and highest atom, in the reward's
            units; by default they follow the returns.
        mixture_components (int, default 5): Gaussians in a mixture critic.
        mixture_samples (int, default 20): Returns drawn for each action to make a mixture critic's
            target.
        mixture_scale (float, default 1.0): The first width of a mixture critic's Gaussians.
        policy_every (int, default 1): Updates between the policy's steps.
        noise_correlation (float, default 0.0): How much of the exploration noise carries over to the
            next decision.
        extra_losses (Any, default None): Python only: terms added to the policy's loss, by name.
        temperature (float | None, default None): A fixed entropy weight α, in the reward's units; by
            default α is learnt.
        initial_temperature (float, default 0.02): Where a learnt α starts, in the critic's units.
        target_entropy (float, default -1.0): The entropy to hold, for each action dimension.
        target_entropy_share (float, default 0.5): With discrete actions, the entropy to hold as a share
            of the largest possible.
        dual_lr (float, default 0.003): The temperature's learning rate.
        action_repeat (int, default 1): Environment steps for each decision.
        max_episode_steps (int | None, default None): A time limit in environment steps, for a task that
            has none or a longer one.
        objectives (Any, default ()): Names for a reward vector's parts, then any added objectives.
        reward_weights (tuple[float, ...] | dict[str, float] | None, default None): Weights that make
            several objectives one reward, in order or by name.
        cost_limits (dict[str, float] | None, default None): Limits on the mean over episodes of the sum
            of a value of `info`, e.g. {"wear": 2.5}.
        teams (dict[str, tuple[str, ...]] | Literal['shared', 'separate'], default 'shared'): Who shares
            weights: agents with equal spaces, none, or lists of agents by team name.
        team_reward (Literal['sum', 'mean'], default 'sum'): How agents' rewards combine, in training
            and logs. One of: sum, mean.
        rewards (Literal['individual', 'team'], default 'individual'): Whose reward an agent learns
            from: its own, or all agents' as `team_reward` combines them. One of: individual, team.
        frame_stack (int, default 1): How many of the latest observations the policy sees.
        critic_only (tuple[str, ...], default ()): Observation keys that the policy never sees.
        max_items (int | None, default None): The length to which `Sequence` observations are padded.
        images (Literal['auto', 'large', 'none'], default 'auto'): Which arrays get convolutions:
            pictures and grids; only bounded ones of 16 x 16 or more, scaled by their bounds (the
            default for your own encoder or algorithm); or none. One of: auto, large, none.
        double_precision (bool, default True): Keep what float32 would round off 64-bit observations.
            They take twice the room in replay.
        normalize_observations (bool, default True): Standardise observations by their running moments.
        normalize_returns (bool, default True): Scale rewards by the size of returns, and hold glitches
            back.
        critic_hidden (tuple[int, ...] | None, default None): The critics' layer widths; by default
            `hidden`.
        activation (Literal['relu', 'elu', 'tanh'], default 'relu'): The hidden layers' activation. One
            of: relu, elu, tanh.
        layer_norm (Literal['off', 'first', 'first-tanh', 'all'], default 'first'): Which layers have
            LayerNorm; first-tanh follows it with tanh. One of: off, first, first-tanh, all.
        memory_cell (Literal['gru', 'lstm'], default 'gru'): The kind of memory. One of: gru, lstm.
        memory_size (int, default 64): The memory's width.
        encoder (Any, default None): Python only: `fn(spec, key)` that makes your observation network.
        encoder_trained_by (Literal['critic', 'policy', 'both'], default 'critic'): Which loss trains
            the encoder and memory; with `critic_only`, both by default. One of: critic, policy, both.
        policy_lr (float | None, default None): The policy's own learning rate.
        critic_lr (float | None, default None): The critics' own learning rate.
        lr_schedule (Literal['constant', 'linear', 'cosine'], default 'linear'): How rates fall over
            `schedule_steps`. One of: constant, linear, cosine.
        lr_final (float, default 0.1): The share of the rate that is left as its schedule ends.
        schedule_steps (int | None, default None): Steps over which schedules run; by default `steps`.
        max_grad_norm (float | None, default None): Clip each group's gradient to this norm.
        clip_by (Literal['global', 'tensor'], default 'global'): Clip a group's whole gradient, or each
            tensor apart. One of: global, tensor.
        weight_decay (float, default 0.0): Each step shrinks weight matrices by this times the rate.
        groups (dict[str, GroupSettings] | None, default None): Each group's own lr, lr_schedule,
            lr_final, max_grad_norm, clip_by or weight_decay.
        start_from (str | None, default None): A run whose weights this one starts from.
        buffer_size (int | None, default None): Replay's capacity in rows; by default a million, or as
            many as fit in 2 GB.
        n_step (int, default 3): Rewards summed before bootstrapping.
        td_lambda (float, default 1.0): The chance that a replayed return takes in one more reward, up
            to `n_step` of them.
        learning_starts (int, default 1000): Steps of random actions before learning.
        updates_per_decision (float, default 0.5): Updates for each decision, e.g. 0.125.
        update_every (int, default 64): Decisions between bursts of updates (per worker, with workers).
        overlap (bool, default True): Collect during each burst of updates, with the weights from before
            it.
        tau (float, default 0.03): How far a target moves toward its network.
        target_every (int, default 1): Updates between moves of the targets.
        recency (float, default 0.0): Replay newer rows more often: 0 is evenly, and 1 in proportion to
            their place from the oldest.
        prioritized (bool, default False): Replay transitions with large errors more often.
        priority_exponent (float, default 0.6): How strongly errors decide what is replayed.
        importance_exponent (float, default 0.4): How fully importance weights undo that bias.
        sequence_length (int, default 16): Steps in each sequence that memory learns from.
        burn_in (int, default 0): Steps that warm the memory up before each sequence, with no gradient.
        hindsight (bool, default False): Replay most steps with a goal that was reached later. It needs
            `compute_reward`.
        demonstrations (Any, default None): Episodes to load into replay: a local Minari data set's id
            or folder or, in Python, a list.
        closeness (float, default 0.0): How near the policy stays to a Dataset's actions: higher is
            nearer, and 0 sets it free. With a Dataset the default is 1.
        eval_every (int | None, default None): Steps between evaluations: 0 for never; by default a
            tenth of the run.
        eval_episodes (int, default 10): Episodes in each evaluation.
        eval_env (Any, default None): Another environment to evaluate on.
        best_metric (str | None, default None): The metric whose highest value picks the best policy; by
            default eval/return.
        info_keys (tuple[str, ...], default ()): Values to read from `info` as an episode ends.
        info_sums (tuple[str, ...], default ()): Values of `info` to add up over each episode, logged as
            `<key>_sum`.
        log_every (int | None, default None): Steps between rows of metrics; by default a fiftieth of
            the run.
        histograms (bool, default False): Log each group's weights and gradients too.
        trackers (tuple[Literal['wandb', 'mlflow'], ...], default ()): Which of wandb and mlflow get the
            metrics and settings too.
        progress (bool, default True): Show progress on standard error.
        checkpoint_every (int | None, default None): Steps between checkpoints: 0 for only the last; by
            default a fifth of the run, or ten minutes if sooner.
        keep_checkpoints (int, default 2): How many checkpoints are kept.
        replay_episodes (bool, default True): On resuming, restore episodes by repeating their actions.
            Off for hardware.
        jit (bool, default True): False runs eagerly, for breakpoints.
        bfloat16 (Literal['off', 'targets', 'all'], default 'off'): Which of an update's large products
            take bfloat16 inputs. Only some processors gain by it. One of: off, targets, all.
        max_retraces (int, default 8): Compilations of one function before it counts as a fault.
        devices (int, default 1): Accelerators of this machine that share each batch.
        workers (int, default 0): Ray rollout workers.
        gradient_workers (int | bool, default 0): Ray workers that hold replay and compute gradients;
            true for one beside each rollout worker.
        ray_address (str | None, default None): A Ray cluster to join; by default a local one.
        worker_resources (dict[str, float] | None, default None): What each worker needs, e.g. {"CPU":
            1}.
        env_timeout (float, default 300.0): Seconds before an environment or a worker counts as hung.
        max_restarts (int, default 5): Restarts of workers or subprocesses before the run stops.

    Example:
        tandem.train(tandem.SAC(n_step=1, lr=3e-4), "Pendulum-v1", steps=20_000)
    """

    def __init__(
        self,
        *,
        steps: int = 100000,
        seed: int = 0,
        preset: Literal["fast", "sample-efficient", "reference"] = "fast",
        lr: float = 0.001,
        gamma: float = 0.98,
        batch_size: int = 128,
        hidden: tuple[int, ...] = (128, 128),
        num_envs: int = 8,
        recurrent: bool = False,
        env_kwargs: dict[str, Any] | None = None,
        opponent: Any = None,
        eval_opponent: Any = None,
        pool_size: int = 10,
        pool_share: float = 0.25,
        critic_view: Literal["own", "global"] = "own",
        atari_preprocessing: bool = True,
        several_agents: bool | None = None,
        action_range: tuple[float, float] | None = None,
        max_joint_actions: int = 65536,
        reward_clip: float | None = None,
        one_hot_up_to: int = 0,
        convolutions: tuple[tuple[int, int, int], ...] | None = None,
        image_features: int = 64,
        subprocesses: int | bool = 0,
        novelty: float = 0.7,
        smoothness: float = 0.0,
        critic: Literal["scalar", "categorical", "mixture"] = "scalar",
        critics: int = 2,
        atoms: int = 51,
        support: tuple[float, float] | None = None,
        mixture_components: int = 5,
        mixture_samples: int = 20,
        mixture_scale: float = 1.0,
        policy_every: int = 1,
        noise_correlation: float = 0.0,
        extra_losses: Any = None,
        temperature: float | None = None,
        initial_temperature: float = 0.02,
        target_entropy: float = -1.0,
        target_entropy_share: float = 0.5,
        dual_lr: float = 0.003,
        action_repeat: int = 1,
        max_episode_steps: int | None = None,
        objectives: Any = (),
        reward_weights: tuple[float, ...] | dict[str, float] | None = None,
        cost_limits: dict[str, float] | None = None,
        teams: dict[str, tuple[str, ...]] | Literal["shared", "separate"] = "shared",
        team_reward: Literal["sum", "mean"] = "sum",
        rewards: Literal["individual", "team"] = "individual",
        frame_stack: int = 1,
        critic_only: tuple[str, ...] = (),
        max_items: int | None = None,
        images: Literal["auto", "large", "none"] = "auto",
        double_precision: bool = True,
        normalize_observations: bool = True,
        normalize_returns: bool = True,
        critic_hidden: tuple[int, ...] | None = None,
        activation: Literal["relu", "elu", "tanh"] = "relu",
        layer_norm: Literal["off", "first", "first-tanh", "all"] = "first",
        memory_cell: Literal["gru", "lstm"] = "gru",
        memory_size: int = 64,
        encoder: Any = None,
        encoder_trained_by: Literal["critic", "policy", "both"] = "critic",
        policy_lr: float | None = None,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear", "cosine"] = "linear",
        lr_final: float = 0.1,
        schedule_steps: int | None = None,
        max_grad_norm: float | None = None,
        clip_by: Literal["global", "tensor"] = "global",
        weight_decay: float = 0.0,
        groups: dict[str, GroupSettings] | None = None,
        start_from: str | None = None,
        buffer_size: int | None = None,
        n_step: int = 3,
        td_lambda: float = 1.0,
        learning_starts: int = 1000,
        updates_per_decision: float = 0.5,
        update_every: int = 64,
        overlap: bool = True,
        tau: float = 0.03,
        target_every: int = 1,
        recency: float = 0.0,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        sequence_length: int = 16,
        burn_in: int = 0,
        hindsight: bool = False,
        demonstrations: Any = None,
        closeness: float = 0.0,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        eval_env: Any = None,
        best_metric: str | None = None,
        info_keys: tuple[str, ...] = (),
        info_sums: tuple[str, ...] = (),
        log_every: int | None = None,
        histograms: bool = False,
        trackers: tuple[Literal["wandb", "mlflow"], ...] = (),
        progress: bool = True,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        replay_episodes: bool = True,
        jit: bool = True,
        bfloat16: Literal["off", "targets", "all"] = "off",
        max_retraces: int = 8,
        devices: int = 1,
        workers: int = 0,
        gradient_workers: int | bool = 0,
        ray_address: str | None = None,
        worker_resources: dict[str, float] | None = None,
        env_timeout: float = 300.0,
        max_restarts: int = 5,
    ) -> None: ...
