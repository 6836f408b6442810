"""The real ML-Agents SAC trainer, with a camera and GAIL, on a stand-in for Unity.

Pattern: the trainer grows in a straight line for hours, and imitation learning gets the blame.
Cause: `buffer_size: 500000`. The replay keeps each 84x84x3 float32 frame, 84,672 bytes. Up to
ML-Agents 0.24 it keeps it twice. It grows just the same without GAIL.
Fix: a `buffer_size` that fits, such as 50,000.
"""

# /// script
# dependencies = ["mlagents", "numpy"]
#
# [tool.leakmatrix]
# needs = "mlagents>=0.17"
# step_function = "mlagents.trainers.trainer_controller:TrainerController.advance"
# steps = "STEPS"
# capacity = "BUFFER_SIZE"
# variants.buffer_50k = { BUFFER_SIZE = 50_000 }
# variants.no_gail = { USE_GAIL = false }
# ///

import os
import tempfile

import numpy as np
import yaml
from mlagents.trainers import __version__, demo_loader, learn
from mlagents_envs import base_env
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

STEPS = 4500
BUFFER_SIZE = 500_000
USE_GAIL = True
# The usual 10 takes far longer on a CPU, and stores the same.
STEPS_PER_UPDATE = 250
# From 1.0, the channels come first.
SHAPE = (84, 84, 3) if __version__.startswith("0.") else (3, 84, 84)
EPISODE_STEPS = 10


class StandInEnvironment(base_env.BaseEnv):
    """One agent with random observations, in place of a Unity build."""

    academy_capabilities = None
    steps = 0

    @property
    def behavior_specs(self):
        if not hasattr(base_env, "ActionSpec"):
            return {"Agent": base_env.BehaviorSpec([SHAPE], base_env.ActionType.CONTINUOUS, 2)}
        seen = SHAPE
        if hasattr(base_env, "ObservationSpec"):
            dimensions = (base_env.DimensionProperty.UNSPECIFIED,) * len(SHAPE)
            name = ["sensor"] if "name" in base_env.ObservationSpec._fields else []
            seen = base_env.ObservationSpec(SHAPE, dimensions, base_env.ObservationType.DEFAULT, *name)
        return {"Agent": base_env.BehaviorSpec([seen], base_env.ActionSpec.create_continuous(2))}

    def get_steps(self, behavior_name):
        observations = [np.random.rand(1, *SHAPE).astype("float32")]
        reward, agent = np.random.rand(1).astype("float32"), np.zeros(1, "int32")
        group = (agent, 0 * reward) if hasattr(base_env, "GroupId") else ()
        decisions = base_env.DecisionSteps(observations, reward, agent, None, *group)
        if self.steps % EPISODE_STEPS or not self.steps:
            return decisions, base_env.TerminalSteps.empty(self.behavior_specs["Agent"])
        return decisions, base_env.TerminalSteps(observations, reward, np.zeros(1, bool), agent, *group)

    def step(self):
        self.steps += 1

    def ignore(self, *arguments):
        pass

    reset = close = set_actions = set_action_for_agent = ignore


def demonstrated_step():
    pair = AgentInfoActionPairProto()
    pair.agent_info.observations.add(shape=SHAPE).float_data.data.extend(np.random.rand(*SHAPE).ravel())
    is_old = hasattr(pair.action_info, "vector_actions")
    getattr(pair.action_info, "vector_actions" if is_old else "vector_actions_deprecated").extend([0.5, 0.5])
    return pair


def write_demonstration(path, steps=70):
    brain = BrainParametersProto(brain_name="Agent")
    suffix = "" if hasattr(brain, "vector_action_size") else "_deprecated"
    getattr(brain, "vector_action_size" + suffix).append(2)
    setattr(brain, "vector_action_space_type" + suffix, 1)
    about = DemonstrationMetaProto(api_version=1, number_steps=steps)
    demo_loader.write_demo(path, about, brain, [demonstrated_step() for _ in range(steps)])


trainer = {
    "trainer_type": "sac",
    "hyperparameters": {
        "batch_size": 64,
        "buffer_size": BUFFER_SIZE,
        "buffer_init_steps": 1000,
        "steps_per_update": STEPS_PER_UPDATE,
        "reward_signal_steps_per_update": STEPS_PER_UPDATE,
    },
    "network_settings": {"hidden_units": 256, "num_layers": 2, "vis_encode_type": "simple"},
    "reward_signals": {"extrinsic": {}, **({"gail": {"demo_path": "expert.demo"}} if USE_GAIL else {})},
    "max_steps": STEPS,
    # Statistics pile up until each summary.
    "summary_freq": 100,
    "threaded": False,
}

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    write_demonstration("expert.demo")
    with open("trainer.yaml", "w") as config:
        yaml.safe_dump({"behaviors": {"Agent": trainer}}, config)
    learn.create_environment_factory = lambda *_: lambda worker, side_channels: StandInEnvironment()
    learn.run_cli(learn.parse_command_line(["trainer.yaml", "--run-id=case", "--seed=1"]))
