"""Loads the script in a child that `spawn` or `forkserver` started, which would otherwise read the file."""

from typing import Any, Dict

from .channel import Channel


def load_script(address: str, script_globals: Dict[str, Any]) -> None:
    channel = Channel(address)
    job = channel.send({"event": "job"})
    script_globals["__file__"] = job["path"]
    if job["counts_workers"]:
        # Only here, so that other workers start as fast and as small as they would alone.
        from . import instrument
        from .hooks import Hooks

        script_globals[instrument.HOOKS] = Hooks(channel, job, is_worker=True)
        code = instrument.compile_for_worker(job)
    else:
        code = compile(job["source"], job["path"], "exec", dont_inherit=True)
    exec(code, script_globals)
