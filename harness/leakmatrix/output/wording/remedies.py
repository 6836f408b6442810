"""The usual fix, where a holder matches a known pattern."""

from leakmatrix.analysis.explanation import Holder


def remedy(holder: Holder) -> str | None:
    found = holder.found
    if found.has_autograd_graph:
        return "These tensors hold autograd graphs. Keep `.item()`, or `.detach()` where you need a tensor."
    if found.path.endswith("._functions") and any(
        line.module.startswith("tensorflow") for line in found.lines
    ):
        return (
            "This is TensorFlow's function table, to which `fit`, `predict` and tf.data pipelines add. "
            "Use `train_on_batch` or `predict_on_batch`, build pipelines once, or upgrade."
        )
    if "keras" in found.path and "._GRAPH" in found.path and "._functions" not in found.path:
        return "This is Keras's global state, which keeps every model. Call `keras.backend.clear_session()`."
    if holder.gpu_rate > holder.rate / 2:
        return (
            "These tensors stay on the GPU. Keep them on the host, frames as `uint8`, and cap their number."
        )
    if found.container == "functools._lru_cache_wrapper" and found.cap is None:
        return (
            "This cache has no limit, and keeps its arguments too. Give it a `maxsize`. "
            "If it is a library's, call its `cache_clear()` now and then."
        )
    return None
