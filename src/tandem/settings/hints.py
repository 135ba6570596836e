"""What to say about a name that is no setting, where the nearest spelling would mislead."""

_RENAMED = {
    "lr": ("learning_rate",),
    "steps": ("total_timesteps", "timesteps"),
    "gamma": ("discount", "discount_factor"),
    "num_envs": ("n_envs", "num_envs_per_env_runner"),
    "workers": ("num_workers", "num_env_runners", "num_rollout_workers"),
    "epochs": ("n_epochs", "num_epochs", "num_sgd_iter", "update_epochs"),
    "clip": ("clip_range", "clip_param", "clip_coef"),
    "value_clip": ("clip_range_vf", "vf_clip_param"),
    "value_weight": ("vf_coef", "vf_loss_coeff"),
    "max_grad_norm": ("grad_clip",),
    "policy_lr": ("actor_lr",),
    "policy_every": ("policy_delay",),
    "buffer_size": ("max_replay_size", "replay_buffer_size"),
    "learning_starts": ("min_replay_size", "start_steps"),
    "action_samples": ("num_samples",),
    "epsilon": ("exploration_final_eps",),
    "epsilon_start": ("exploration_initial_eps",),
    "eval_every": ("eval_freq",),
    "eval_episodes": ("n_eval_episodes",),
    "env_kwargs": ("env_config",),
    "action_repeat": ("frame_skip",),
}

HINTS = {
    **{other: f"Tandem calls it '{ours}'." for ours, others in _RENAMED.items() for other in others},
    "n_steps": "On-policy decisions between updates are 'rollout_length'; n-step returns are 'n_step'.",
    "num_steps": "On-policy decisions between updates are 'rollout_length'; the run's length is 'steps'.",
    "polyak": "Use 'tau', which is 1 - polyak: polyak=0.995 is tau=0.005.",
    "net_arch": "Layer widths are 'hidden', e.g. hidden=(256, 256).",
    "policy_kwargs": "Layer widths are 'hidden'; your own network is 'encoder'.",
    "replay_buffer_class": "For HerReplayBuffer, set hindsight=True.",
    "train_freq": "Use 'update_every' (decisions between bursts) with 'updates_per_decision'.",
    "gradient_steps": "Use 'updates_per_decision', which is gradient_steps / train_freq.",
    "samples_per_insert": "Use 'updates_per_decision', which is samples_per_insert / batch_size.",
    "target_update_interval": "Tandem calls it 'target_every', counted in updates.",
    "exploration_fraction": "Use 'epsilon_steps', which is exploration_fraction × steps.",
    "ent_coef": "It is 'entropy_weight' in PPO and 'temperature' in SAC.",
    "tensorboard_log": "TensorBoard events are always written, to the run's folder.",
    "verbose": "Progress is shown unless 'progress' is false.",
    "device": "JAX picks the device: set the environment variable JAX_PLATFORMS to choose one.",
    **dict.fromkeys(("algorithm", "algo", "env", "env_id"), "The algorithm and environment are arguments."),
    **dict.fromkeys(("out", "resume"), "It is an argument of the command: give it as a flag."),
}

# For settings that only some algorithms have.
ONLY_FOR = {
    "cost_limits": "Limits are for mpo, dmpo, mog-mpo, mo-mpo, sac and ppo.",
    "opponent": "Opponents are for the built-in algorithms that control several agents, such as ppo and dqn.",
}
