"""The real ML-Agents PPO trainer on eight floats, like the 3DBall example. It is a control.

Pattern: none. The trainer's memory saws up and down, and does not grow.
Cause: PPO empties its buffer at each update. Unity is replaced by a stand-in here, so this covers the
Python trainer only. A leak in the Unity process is not covered, and needs a Unity build to test.
Fix: none is needed in Python. If your machine fills up, watch the Unity process.
"""

# /// script
# dependencies = ["mlagents", "numpy"]
#
# [tool.leakmatrix]
# needs = "mlagents>=0.17"
# step_function = "mlagents.trainers.trainer_controller:TrainerController.advance"
# steps = "STEPS"
# links = ["https://github.com/Unity-Technologies/ml-agents/issues/5458"]
# ///

import os
import tempfile

import numpy as np
import yaml
from mlagents.trainers import learn
from mlagents_envs import base_env

STEPS = 8000
SHAPE = (8,)
EPISODE_STEPS = 50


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


trainer = {
    "trainer_type": "ppo",
    # 3DBall's buffer is 12,000. A smaller one is emptied many times in a short run.
    "hyperparameters": {"batch_size": 64, "buffer_size": 256},
    "network_settings": {"normalize": True, "hidden_units": 128, "num_layers": 2},
    "max_steps": STEPS,
    # Statistics pile up until each summary.
    "summary_freq": 300,
    "threaded": False,
}

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    with open("trainer.yaml", "w") as config:
        yaml.safe_dump({"behaviors": {"Agent": trainer}}, config)
    learn.create_environment_factory = lambda *_: lambda worker, side_channels: StandInEnvironment()
    learn.run_cli(learn.parse_command_line(["trainer.yaml", "--run-id=case", "--seed=1"]))
