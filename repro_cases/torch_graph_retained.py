"""A DQN that logs each step's Q value, or its loss, as a tensor.

Pattern: one number is appended to a list at every step, and each costs kilobytes.
Cause: the tensor keeps its autograd graph. A Q value's graph holds the input frames and the activations.
A loss has given those up in `backward`, but still keeps the graph's nodes.
Fix: take `.item()`, which is a plain number. The `item` variant only adds it up, and retains nothing.
"""

# /// script
# dependencies = ["numpy", "torch"]
#
# [tool.leakmatrix]
# needs = "torch>=1.0"
# steps = "STEPS"
# links = ["https://pytorch.org/docs/stable/notes/faq.html"]
# variants.losses = { LOGGED = "loss" }
# variants.item = { USE_ITEM = true }
# ///

import random

import torch
from torch import nn

STEPS = 1000
LOGGED = "q_value"
USE_ITEM = False

torch.set_num_threads(1)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
network = nn.Sequential(nn.Linear(4 * 84 * 84, 8), nn.ReLU(), nn.Linear(8, 2)).to(device)
optimizer = torch.optim.SGD(network.parameters(), lr=1e-5)
history = []
total = 0.0


def observe():
    return torch.rand(1, 4 * 84 * 84, device=device)


for step in range(STEPS):
    q_value = network(observe()).max()

    loss = (network(observe())[0, random.randrange(2)] - random.random()) ** 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    logged = loss if LOGGED == "loss" else q_value
    if USE_ITEM:
        total += logged.item()
    else:
        history.append(logged)
