"""A Keras model built, compiled and fitted afresh for every trial.

Pattern: a hyperparameter search or cross-validation, with one short-lived model per trial.
Cause: TensorFlow 2.22 keeps the kernels that it made for each model's variables. On old releases such as
2.3, Keras's global graph and the functions traced for `fit` outlive the model.
Fix: `clear_session()` after each trial frees part of it. To free all of it, run each trial in a
child process, forked before TensorFlow's first operation.
"""

# /// script
# dependencies = ["numpy", "tensorflow"]
#
# [tool.leakmatrix]
# needs = "tensorflow>=1.15"
# steps = "STEPS"
# links = [
#     "https://github.com/tensorflow/tensorflow/issues/43702",
#     "https://github.com/tensorflow/tensorflow/issues/61791",
# ]
# calls = ["keras", "compile", "fit"]
# variants.clear_session = { CLEAR_SESSION = true }
# variants.subprocess = { SUBPROCESS = true, STEPS = 16 }
# ///

import multiprocessing

import numpy as np
import tensorflow as tf

STEPS = 40
CLEAR_SESSION = False
SUBPROCESS = False


def trial():
    model = tf.keras.Sequential(
        [tf.keras.Input((4,)), tf.keras.layers.Dense(16, activation="relu"), tf.keras.layers.Dense(2)]
    )
    model.compile(optimizer="adam", loss="mse")
    model.fit(np.ones((1, 4), "float32"), np.ones((1, 2), "float32"), verbose=0)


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
