"""Frameworks that are published under several names. Any other package needs no entry."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Family:
    package: str
    shorthand: str | None = None
    nightly: str | None = None
    # For each distribution, the one that holds the same release without GPU support.
    cpu_builds: Mapping[str, str] = field(default_factory=dict)
    gpu_builds: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def distributions(self) -> list[str]:
        nightly = [self.nightly] if self.nightly else []
        return [self.package, *nightly, *self.cpu_builds.values(), *self.gpu_builds]


TENSORFLOW = Family(
    package="tensorflow",
    shorthand="tf",
    nightly="tf-nightly",
    cpu_builds={"tensorflow": "tensorflow-cpu", "tf-nightly": "tf-nightly-cpu"},
    gpu_builds=("tensorflow-gpu",),
    # Keras 3 would otherwise follow ~/.keras/keras.json to a backend that is not installed.
    variables={"KERAS_BACKEND": "tensorflow"},
)
FAMILIES = (TENSORFLOW,)


def family_of(distribution: str) -> Family:
    return next((family for family in FAMILIES if distribution in family.distributions), Family(distribution))


def installed_version(package: str, installed: Mapping[str, str]) -> str | None:
    """The version of `package` in an environment, under whichever name it was installed."""
    return next((installed[name] for name in family_of(package).distributions if name in installed), None)
