"""Times Acme's MPO on cartpole-swingup. It needs a network of its own."""

import fcntl
import os
import socket
import struct

import turns

if [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6"))] != ["lo"]:
    raise SystemExit("Run this under `unshare --net`: Acme's replay server listens on every address.")
SET_INTERFACE_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))


def main() -> None:
    import acme
    import sonnet
    from acme import wrappers
    from acme.agents.tf import mpo
    from acme.tf import networks, utils
    from acme.utils import loggers
    from dm_control import suite

    env = wrappers.SinglePrecisionWrapper(suite.load("cartpole", "swingup"))
    spec, layers = acme.make_environment_spec(env), (256, 256, 256)
    policy = sonnet.Sequential(
        [networks.LayerNormMLP(layers, activate_final=True), networks.MultivariateNormalDiagHead(1)]
    )
    critic = networks.CriticMultiplexer(
        networks.LayerNormMLP((*layers, 1)), action_network=networks.ClipToSpec(spec.actions)
    )
    # Its defaults are a batch of 256, 20 samples and an update every 8 steps.
    agent = mpo.MPO(spec, policy, critic, utils.batch_concat, logger=loggers.NoOpLogger(), checkpoint=False)
    loop = acme.EnvironmentLoop(env, agent, logger=loggers.NoOpLogger())
    loop.run(num_episodes=1)  # of 1,000 steps: the warm-up
    turns.serve(lambda: loop.run(num_episodes=1), 1000)
    os._exit(0)  # its server and data threads can keep the process alive


if __name__ == "__main__":
    main()
