"""No hook goes into a function that is compiled."""

import pytest

from leakmatrix.cases.stepping import StepOptions, plan_steps
from leakmatrix.errors import InputError

KERNEL = "def kernel_of(x):\n    for i in range(5000):\n        x = step(x)\n    return x\n"
MODULE = "class Net:\n    def forward(self, x):\n        return kernel_of(x)\n"


def first_line(source):
    return plan_steps(source, "script.py", StepOptions()).first.loop_line


@pytest.mark.parametrize(
    "use",
    [
        "fast = numba.njit(kernel_of)",
        "fast = numba.jit(nopython=True)(kernel_of)",
        "fast = numba.jit('f8(f8)')(kernel_of)",
        "from numba import njit as quickly\nfast = quickly(kernel_of)",
        "quickly = functools.partial(jax.jit, static_argnums=0)\nfast = quickly(kernel_of)",
        "fast = tf.function(func=kernel_of)",
        "fast = jax.jit(jax.grad(kernel_of))",
        "slope = jax.grad(kernel_of)\nfast = jax.vmap(slope)",
        "fast = jax.jit(lambda x: kernel_of(x))",
        "@torch.jit.script\ndef fast(x):\n    return kernel_of(x)",
        MODULE + "model = Net().eval()\nfast = torch.jit.script(model)",
        "@jitclass\nclass Fast:\n    def run(self):\n        kernel_of(1)",
    ],
)
def test_a_loop_in_compiled_code_is_not_chosen(use):
    assert first_line(f"{KERNEL}{use}\nfast(1)") is None


@pytest.mark.parametrize(
    "use",
    [
        "pattern = re.compile('a')\nkernel_of(pattern)",
        "weights = kernel_of(1)\nfast = torch.jit.trace(other, weights)",
        "class Net:\n    def fit(self):\n        kernel_of(1)\n"
        "model = Net()\ntorch.compile(model)\nmodel.fit()",
    ],
)
def test_a_loop_that_runs_as_python_is(use):
    assert first_line(KERNEL + use) == 2


@pytest.mark.parametrize("options", [StepOptions(loop_line=2), StepOptions(function="script:kernel_of")])
def test_asking_for_steps_in_compiled_code_is_refused(options):
    with pytest.raises(InputError, match="kernel_of is compiled"):
        plan_steps(KERNEL + "numba.njit(kernel_of)(1)", "script.py", options)
