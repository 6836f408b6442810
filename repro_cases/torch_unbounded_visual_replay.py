"""A small DQN that keeps every 300x300 frame it has seen, on the GPU if it has one.

Pattern: each step adds one RGB float32 frame, 1,080,000 bytes, to a list with no cap.
Cause: the program's own replay, not PyTorch. A tensor stays on its device for as long as it is kept.
Fix: cap the replay. `uint8` frames are four times smaller and frames kept on the host spare the card,
but both still grow. A difference of two frames is as large as a frame, and saves nothing.
"""

# /// script
# dependencies = ["numpy", "torch"]
#
# [tool.leakmatrix]
# needs = "torch>=1.0"
# steps = "STEPS"
# capacity = "CAPACITY"
# variants.ring = { CAPACITY = 150, STEPS = 1200 }
# variants.uint8 = { AS_BYTES = true }
# variants.host_frames = { KEEP_ON_HOST = true }
# variants.differences = { KEEP_DIFFERENCES = true }
# ///

import random

import torch
from torch import nn
from torch.nn import functional

STEPS = 400
CAPACITY = None
AS_BYTES = False
KEEP_ON_HOST = False
KEEP_DIFFERENCES = False

torch.set_num_threads(1)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# No Conv2d, which has a small leak of its own on the CPU in PyTorch 1.0.
network = nn.Sequential(nn.Linear(3 * 10 * 10, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
optimizer = torch.optim.Adam(network.parameters())
replay = []


def render():
    screen = torch.full((1, 3, 300, 300), random.randrange(256), dtype=torch.uint8)
    screen = screen if AS_BYTES else screen.float()
    return screen if KEEP_ON_HOST else screen.to(device)


def q_values(state):
    return network(functional.avg_pool2d(state.to(device).float(), 30).view(1, -1) / 255)[0]


screen, state = render(), render()
for step in range(STEPS):
    last_screen, screen = screen, render()
    next_state = torch.sub(screen, last_screen, out=last_screen) if KEEP_DIFFERENCES else screen
    replay.append((state, random.randrange(2), random.random(), next_state))
    if CAPACITY and len(replay) > CAPACITY:
        del replay[0]
    state = next_state

    before, action, reward, after = random.choice(replay)
    loss = (q_values(before)[action] - reward - 0.9 * q_values(after).max().item()) ** 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
