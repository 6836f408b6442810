"""A small DQN that keeps every image frame it has seen.

Pattern: each step adds one 84x84x3 float32 frame, 84,672 bytes, to a replay buffer with no cap.
Cause: the program's own buffer, not TensorFlow.
Fix: cap the buffer. Storing uint8 makes a frame four times smaller, but does not stop the growth.
"""

# /// script
# dependencies = ["numpy", "tensorflow"]
#
# [tool.leakmatrix]
# needs = "tensorflow>=1.15"
# steps = "STEPS"
# links = ["https://github.com/ageron/handson-ml/issues/119"]
# variants.ring = { CAPACITY = 100, STEPS = 800 }
# variants.uint8 = { FRAME_DTYPE = "uint8" }
# ///

import collections
import random

import numpy as np
import tensorflow as tf

STEPS = 400
CAPACITY = None
FRAME_DTYPE = "float32"

layers = tf.keras.layers
model = tf.keras.Sequential(
    [
        tf.keras.Input((84, 84, 3)),
        layers.Conv2D(4, 8, 8, activation="relu"),
        layers.Flatten(),
        layers.Dense(2),
    ]
)
model.compile(optimizer="adam", loss="mse")
replay = collections.deque(maxlen=CAPACITY)


def observe():
    return np.random.randint(0, 256, (84, 84, 3), "uint8").astype(FRAME_DTYPE)


def as_input(frame):
    return frame[None].astype("float32") / 255


def q_values(frame):
    return np.array(model.predict_on_batch(as_input(frame)))


frame = observe()
for step in range(STEPS):
    next_frame = observe()
    replay.append((frame, q_values(frame).argmax(), random.random(), next_frame))
    frame = next_frame

    before, action, reward, after = random.choice(replay)
    target = q_values(before)
    target[0, action] = reward + 0.9 * q_values(after).max()
    model.train_on_batch(as_input(before), target)
