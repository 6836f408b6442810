"""A policy-gradient actor, built afresh for every trial.

Pattern: a two-headed model trained with GradientTape and Adam, then dropped.
Cause: TensorFlow 2.22 keeps the kernels that it made for each model's variables. Up to 2.3, Keras adds
every model's operations to one global graph. Neither `del` nor `gc.collect()` frees them.
Fix: call `clear_session()` after each trial. Where that is not enough, run each trial in a child
process, forked before TensorFlow's first operation: nothing it allocates can outlive it.
"""

# /// script
# dependencies = ["numpy", "tensorflow"]
#
# [tool.leakmatrix]
# needs = "tensorflow>=2.0"
# steps = "STEPS"
# links = ["https://github.com/keras-team/keras/issues/2102"]
# calls = ["keras", "GradientTape"]
# variants.clear_session = { CLEAR_SESSION = true, STEPS = 1100 }
# variants.subprocess = { SUBPROCESS = true, STEPS = 16 }
# ///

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
    if SUBPROCESS:
        child = multiprocessing.get_context("fork").Process(target=trial)
        child.start()
        child.join()
        assert child.exitcode == 0, "the trial failed"
    else:
        trial()
    if CLEAR_SESSION:
        tf.keras.backend.clear_session()
