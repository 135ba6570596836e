"""An algorithm that Tandem does not have: truncated quantile critics (Kuznetsov et al. 2020).

tandem train examples/tqc.py:build Pendulum-v1 --steps 15000 --out runs/tqc
tandem export runs/tqc tqc.onnx --algorithm examples/tqc.py:build
"""

import jax
import jax.numpy as jnp
import optax

import tandem
from tandem import Algorithm, Batch, Context, Group, Loss, Target, nets, ops


class TQC(tandem.OffPolicy):
    critics: int = tandem.setting(2, "How many critics.")
    quantiles: int = tandem.setting(15, "Quantiles that each critic predicts.")
    dropped: int = tandem.setting(1, "The highest quantiles left out of the target, for each critic.")
    temperature_lr: float = tandem.setting(3e-3, "The temperature's learning rate.", live=True)
    gamma: float = tandem.setting(0.98, "The discount.", live=True)
    n_step: int = tandem.setting(3, "Rewards summed before bootstrapping.")
    batch_size: int = tandem.setting(128, "Transitions in a batch.")

    def validate(self) -> None:
        super().validate()
        if self.critics < 1 or not 0 <= self.dropped < self.quantiles:
            raise tandem.UsageError("TQC needs a critic, and 'dropped' from 0 to one below 'quantiles'.")


@tandem.with_settings(TQC)
def build(spec: tandem.Spec[TQC], key: jax.Array) -> Algorithm:
    settings, size = spec.settings, spec.observation_size
    if spec.discrete or settings.recurrent:
        raise tandem.UsageError("TQC needs continuous actions, and has no memory.")
    policy_key, critic_key = nets.split(key)
    kept = settings.critics * (settings.quantiles - settings.dropped)
    levels = (jnp.arange(settings.quantiles) + 0.5) / settings.quantiles

    def policy_at(models: dict, step: tandem.TimeStep) -> ops.TanhGaussian:
        return ops.TanhGaussian(models["policy"](spec.flatten(step.observation)))

    def prepare(models: dict, batch: Batch, context: Context) -> jax.Array:
        """The target: all the critics' next quantiles pooled, less the highest. [B, kept]"""
        action, log_prob = policy_at(models, batch.next_step).sample_and_log_prob(context.key)
        quantiles = context.targets["critics"](spec.flatten(batch.next_step.observation), action)
        lowest = jnp.sort(jnp.concatenate(list(quantiles), -1))[:, :kept]
        soft = lowest - jnp.exp(models["temperature"]) * log_prob[:, None]
        return batch.reward[:, None] + batch.discount[:, None] * soft

    def critic_loss(models: dict, batch: Batch, context: Context) -> tuple:
        quantiles = models["critics"](spec.flatten(batch.step.observation), batch.action)  # [M, B, Q]
        errors = context.prepared[:, None, :] - quantiles[..., None]  # [M, B, Q, kept]
        rows = jnp.mean(jnp.abs(levels[:, None] - (errors < 0)) * optax.huber_loss(errors), (0, 2, 3))
        return batch.mean(rows), {"critic/q": batch.mean(quantiles.mean((0, 2))) * context.return_scale}, rows

    def policy_loss(models: dict, batch: Batch, context: Context) -> tuple:
        action, log_prob = policy_at(models, batch.step).sample_and_log_prob(context.key)
        value = models["critics"](spec.flatten(batch.step.observation), action).mean((0, 2))
        temperature, entropy = jnp.exp(models["temperature"]), -batch.mean(log_prob)
        loss = -batch.mean(value) - jax.lax.stop_gradient(temperature) * entropy
        loss += temperature * jax.lax.stop_gradient(entropy + spec.action_size)  # holds the entropy at -D
        return loss, {"policy/entropy": entropy}

    critics = nets.Critics(size, spec, critic_key, settings.critics, outputs=(settings.quantiles,))
    return Algorithm(
        groups={
            "policy": Group(nets.GaussianHead(size, spec, policy_key, bounds=(0.01, 5.0))),
            "critics": Group(critics, target=Target()),
            "temperature": Group(jnp.log(jnp.float32(0.02)), lr="temperature_lr", dual=True),
        },
        losses={
            "critics": Loss(critic_loss, trains="critics"),
            "policy": Loss(policy_loss, trains=["policy", "temperature"]),
        },
        policy=lambda models, step, memory, context: (policy_at(models, step), memory),
        prepare=prepare,
        acts_with=["policy"],
    )
