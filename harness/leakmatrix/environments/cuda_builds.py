"""A framework's GPU builds: what each needs installed, and which cards are too new for it."""

from msgspec import Struct
from packaging.version import Version


class CardLimit(Struct, frozen=True):
    # The first compute capability that the build cannot run on.
    capability: tuple[int, int]
    # Why, and what to do instead.
    explanation: str
    # Whether builds from elsewhere, which may have another CUDA under the same version, are exempt.
    is_index_only: bool = False


class CudaBuild(Struct, frozen=True):
    # The first release that it no longer applies to.
    before: str | None = None
    # Where the GPU build is published under a name of its own.
    distribution: str | None = None
    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    # From conda-forge, for releases that are older than CUDA's own wheels.
    libraries: tuple[str, ...] = ()
    limit: CardLimit | None = None

    def covers(self, version: Version) -> bool:
        return self.before is None or Version(version.base_version) < Version(self.before)


BEFORE_AMPERE = CardLimit(
    (8, 0),
    "it is built for CUDA 10, which hangs or computes wrong values on Ampere and later cards. "
    "Use a Turing card (T4, RTX 20) or an older one, choose tf-2.4 or later",
)
BEFORE_HOPPER = CardLimit(
    (9, 0), "Hopper and later cards need CUDA 11.8. Use an older card, choose tf-2.12 or later"
)
# conda-forge's toolkit has no ptxas, and from 2.11 Keras's optimizers compile with XLA.
COMPILER = ("nvidia-cuda-nvcc-cu11",)

# TensorFlow's tested pairs. A later cuDNN of the same major version stands in where conda-forge lacks one.
TENSORFLOW_BUILDS = (
    CudaBuild("2.1", "tensorflow-gpu", libraries=("cudatoolkit=10.0", "cudnn=7.6"), limit=BEFORE_AMPERE),
    CudaBuild("2.4", libraries=("cudatoolkit=10.1", "cudnn=7.6"), limit=BEFORE_AMPERE),
    CudaBuild("2.5", libraries=("cudatoolkit=11.0", "cudnn=8.0"), limit=BEFORE_HOPPER),
    CudaBuild("2.11", libraries=("cudatoolkit=11.2", "cudnn=8.1"), limit=BEFORE_HOPPER),
    CudaBuild(
        "2.12", requirements=COMPILER, libraries=("cudatoolkit=11.2", "cudnn=8.1"), limit=BEFORE_HOPPER
    ),
    CudaBuild("2.14", requirements=COMPILER, libraries=("cudatoolkit=11.8", "cudnn=8.9")),
    CudaBuild(extras=("and-cuda",)),
)
# Older JAX keeps its GPU builds on an index of its own.
JAX_BUILDS = (
    CudaBuild("0.4.26"),
    CudaBuild(extras=("cuda12",)),
)
TORCH_BUILDS = tuple(
    CudaBuild(
        before,
        limit=CardLimit(
            capability,
            f"the index's wheel has no code for {cards} and later cards. Choose torch {before} or later",
            is_index_only=True,
        ),
    )
    for before, capability, cards in (
        ("1.12", (8, 0), "Ampere"),
        ("2.1", (9, 0), "Hopper"),
        ("2.7", (10, 0), "Blackwell"),
    )
)
