"""Where a cell was measured, in the terms that issue templates ask for. What was not recorded says so."""

from msgspec import Struct

from leakmatrix.analysis.changes import has_leak_of
from leakmatrix.environments.families import TENSORFLOW, installed_version
from leakmatrix.output.bundle import markdown
from leakmatrix.output.grid import in_short
from leakmatrix.output.suspect import Suspect
from leakmatrix.output.wording.caveats import describe_host
from leakmatrix.output.wording.commands import given_target
from leakmatrix.store.records import Trial
from leakmatrix.units import format_limit

# Listed beside the script's own imports, where they are installed.
OF_INTEREST = ("tensorflow", "keras", "tf-keras", "torch", "jax", "mlagents", "numpy")
CUDA_WHEELS = ("nvidia-cuda-runtime", "nvidia-cudnn")
MOST_PACKAGES = 20


class System(Struct, frozen=True):
    """Each part is Markdown."""

    suspect: Suspect

    @property
    def _trial(self) -> Trial:
        return self.suspect.cell.stored.as_configured[0][0]

    @property
    def _packages(self) -> dict[str, str]:
        environment = self.suspect.record.environment
        return environment.packages if environment else {}

    def issue_type(self) -> str:
        return "Bug" if self.suspect.cell.leaks else "Support"

    def custom_code(self) -> str:
        return "Yes"

    def nightly(self) -> str:
        for cell in self.suspect.across_targets:
            environment = cell.stored.record.environment
            names = environment.packages if environment else ()
            if cell.has_answer and any(name.startswith(TENSORFLOW.nightly or "") for name in names):
                result = f"{cell.stored.record.version} gives: {in_short(cell)}"
                return markdown.text(f"{'Yes' if has_leak_of(cell, self.suspect.cell) else 'No'}. {result}.")
        return "Not checked: it was not run on a nightly build."

    def installed_from(self) -> str:
        target = given_target(self.suspect.record)
        is_existing = target == "current" or "/" in target or target.startswith("image:")
        return "Not checked: the environment was used as it was." if is_existing else "binary"

    def tensorflow_version(self) -> str:
        return markdown.text(installed_version(TENSORFLOW.package, self._packages) or "Not installed")

    def platform(self) -> str:
        host, is_contained = self._trial.host, self.suspect.record.container is not None
        return markdown.text(f"{host.platform}, kernel {host.kernel}{', in Docker' * is_contained}")

    def python(self) -> str:
        return markdown.text(self._trial.python)

    def cuda(self) -> str:
        environment = self.suspect.record.environment
        if not (self._trial.gpu and environment):
            return "Not used"
        wheels = [
            f"{name} {version}" for name, version in self._packages.items() if name.startswith(CUDA_WHEELS)
        ]
        return markdown.text(", ".join([*environment.libraries, *wheels][:MOST_PACKAGES]) or "Not recorded")

    def gpu(self) -> str:
        if (card := self._trial.gpu) is None:
            return "None: it ran on the CPU"
        size = f", {format_limit(card.memory_bytes)}" if card.memory_bytes else ""
        return markdown.text(f"{card.name}{size}, driver {card.driver}")

    def environment(self) -> str:
        names = dict.fromkeys([self.suspect.package or "", *OF_INTEREST, *self.suspect.traits.libraries])
        versions = [f"{name} {found}" for name in names if (found := installed_version(name, self._packages))]
        variables = " ".join(map("=".join, self._trial.variables.items()))
        facts = {
            "OS": self.platform(),
            "Python": self.python(),
            "Packages": markdown.text(", ".join([*versions[:MOST_PACKAGES], "all in requirements.txt"])),
            "Machine": markdown.text(describe_host(self._trial.host)),
            "GPU": self.gpu(),
            "CUDA/cuDNN": self.cuda() if self._trial.gpu else "",
            "Variables": markdown.code(variables[:1000]),
        }
        return markdown.bullets(f"{name}: {value}" for name, value in facts.items() if value)

    def collect_env(self) -> str:
        return "`python -m torch.utils.collect_env` was not run. The list above is from the measurement."

    def unity(self) -> str:
        return (
            "Unity version and example environment: not checked. "
            "Only the script's own processes were measured, so a Unity editor is not covered."
        )
