"""A policy-gradient actor, built afresh for every trial.

Pattern: a two-headed model trained with GradientTape and Adam, then dropped.
Cause: TensorFlow 2.22 keeps the kernels that it made for each model's variables. Up to 2.3, Keras adds
every model's operations to one global graph. Neither `del` nor `gc.collect()` frees them.
Fix: call `clear_session()` after each trial. Where that is not enough, run each trial in a child
process, forked before TensorFlow's first operation: nothing it allocates can outlive it.
"""

# /// script
# dependencies = ["numpy", "tensorflow"]
# ///

# Added to show the growth. Nothing down to the dashes is part of the problem.
import os

os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # It was measured on the CPU.


def print_growth(seen={"step": 0}):
    seen["step"] += 1
    if seen["step"] % 10:
        return
    import gc, io, os

    gc.collect()
    size = int(io.open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")  # Linux only
    gain = (size - seen.setdefault("size", size)) / 1e6
    line = "step %d: %.2f MB resident, %+.2f MB" % (seen["step"], size / 1e6, gain)
    print(line, flush=True)


# ----------------------------------------------------------------------

import multiprocessing

import numpy as np
import tensorflow as tf

STEPS = 100
CLEAR_SESSION = False
SUBPROCESS = False


def trial():
    state = tf.keras.Input((4,))
    hidden = tf.keras.layers.Dense(16, activation="relu")(state)
    heads = [tf.keras.layers.Dense(1)(hidden), tf.keras.layers.Dense(1, activation="softplus")(hidden)]
    actor = tf.keras.Model(state, heads)
    with tf.GradientTape() as tape:
        mean, spread = actor(np.ones((1, 4), "float32"))
        action, reward = 0.5, 1.0
        loss = reward * (0.5 * ((action - mean) / spread) ** 2 + tf.math.log(spread))
    gradients = tape.gradient(loss, actor.trainable_variables)
    tf.keras.optimizers.Adam().apply_gradients(zip(gradients, actor.trainable_variables))


for step in range(STEPS):
    print_growth()
    if SUBPROCESS:
        child = multiprocessing.get_context("fork").Process(target=trial)
        child.start()
        child.join()
        assert child.exitcode == 0, "the trial failed"
    else:
        trial()
    if CLEAR_SESSION:
        tf.keras.backend.clear_session()
