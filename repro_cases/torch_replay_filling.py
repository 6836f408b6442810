"""A DQN whose memory climbs although its image replay has a fixed size.

Pattern: each step stores two 84x84 float32 frames, 56,448 bytes, in a replay that is far from full.
Cause: none in PyTorch. The replay is doing what it was told, and stops growing only at its capacity.
Fix: choose a capacity that fits, or store `uint8` frames, which are four times smaller.
"""

# /// script
# dependencies = ["numpy", "torch"]
#
# [tool.leakmatrix]
# needs = "torch>=1.0"
# steps = "STEPS"
# capacity = "CAPACITY"
# variants.buffer_50k = { CAPACITY = 50_000 }
# variants.uint8 = { AS_BYTES = true }
# ///

import collections
import random

import torch
from torch import nn
from torch.nn import functional

STEPS = 1500
CAPACITY = 1_000_000
AS_BYTES = False
BATCH_SIZE = 8

torch.set_num_threads(1)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# No Conv2d, which has a small leak of its own on the CPU in PyTorch 1.0.
network = nn.Sequential(nn.Linear(21 * 21, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
optimizer = torch.optim.Adam(network.parameters())
replay = collections.deque(maxlen=CAPACITY)


def observe():
    frame = torch.randint(256, (1, 84, 84), dtype=torch.uint8)
    return frame if AS_BYTES else frame.float()


def q_values(frames):
    batch = torch.stack(frames).to(device).float() / 255
    return network(functional.avg_pool2d(batch, 4).view(len(frames), -1))


def learn():
    states, actions, rewards, next_states = zip(*random.sample(replay, BATCH_SIZE))
    expected = torch.tensor(rewards, device=device) + 0.9 * q_values(next_states).max(1)[0].detach()
    chosen = q_values(states).gather(1, torch.tensor(actions, device=device).view(-1, 1))
    optimizer.zero_grad()
    functional.mse_loss(chosen.view(-1), expected).backward()
    optimizer.step()


for step in range(STEPS):
    replay.append((observe(), random.randrange(2), random.random(), observe()))
    if len(replay) >= BATCH_SIZE:
        learn()
