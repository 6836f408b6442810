"""A Keras model built, compiled and fitted afresh for every trial.

Pattern: a hyperparameter search or cross-validation, with one short-lived model per trial.
Cause: TensorFlow 2.22 keeps the kernels that it made for each model's variables. On old releases such as
2.3, Keras's global graph and the functions traced for `fit` outlive the model.
Fix: `clear_session()` after each trial frees part of it. To free all of it, run each trial in a
child process, forked before TensorFlow's first operation.
"""

# /// script
# dependencies = ["numpy", "tensorflow"]
# ///

# Added to show the growth. Nothing down to the dashes is part of the problem.
import os

os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # It was measured on the CPU.


def print_growth(seen={"step": 0}):
    seen["step"] += 1
    if seen["step"] % 4:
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
