"""The fields of each project's issue template, and the parts of ours that fill them."""

from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leakmatrix.output.suspect import Suspect


class Form(StrEnum):
    TENSORFLOW = "tensorflow"
    KERAS = "keras"
    PYTORCH = "pytorch"
    MLAGENTS = "mlagents"
    GENERIC = "generic"


EVIDENCE = ("versions", "controls", "holders", "checks")
FIELDS: dict[Form, dict[str, tuple[str, ...]]] = {
    Form.TENSORFLOW: {
        "Issue type": ("issue_type",),
        "Have you reproduced the bug with TensorFlow Nightly?": ("nightly",),
        "Source": ("installed_from",),
        "TensorFlow version": ("tensorflow_version",),
        "Custom code": ("custom_code",),
        "OS platform and distribution": ("platform",),
        "Python version": ("python",),
        "CUDA/cuDNN version": ("cuda",),
        "GPU model and memory": ("gpu",),
        "Current behavior?": ("actual", "labelled_expected", *EVIDENCE),
        "Standalone code to reproduce the issue": ("script",),
        "Relevant log output": ("log",),
        "Environment": ("environment", "attachments"),
    },
    Form.KERAS: {
        "System information": ("environment",),
        "Describe the problem": ("summary", *EVIDENCE),
        "Describe the current behavior": ("actual",),
        "Describe the expected behavior": ("expected",),
        "Standalone code to reproduce the issue": ("script",),
        "Source code / logs": ("log", "attachments"),
    },
    Form.PYTORCH: {
        "Describe the bug": (
            "labelled_actual",
            "labelled_expected",
            *EVIDENCE,
            "script",
            "log",
            "attachments",
        ),
        "Versions": ("environment", "collect_env"),
    },
    Form.MLAGENTS: {
        "Describe the bug": ("labelled_actual", "labelled_expected", *EVIDENCE),
        "To Reproduce": ("script",),
        "Console logs / stack traces": ("log",),
        "Screenshots": ("attachments",),
        "Environment": ("unity", "environment"),
    },
    Form.GENERIC: {
        "Actual behaviour": ("actual",),
        "Expected behaviour": ("expected",),
        "Evidence": EVIDENCE,
        "Script": ("script", "log"),
        "Environment": ("environment", "attachments"),
    },
}
BY_PACKAGE = {
    "mlagents": Form.MLAGENTS,
    "torch": Form.PYTORCH,
    "tensorflow": Form.TENSORFLOW,
    "keras": Form.KERAS,
    "tf-keras": Form.KERAS,
}


def form_for(suspect: "Suspect") -> Form:
    return BY_PACKAGE.get(suspect.package or "", Form.GENERIC)
