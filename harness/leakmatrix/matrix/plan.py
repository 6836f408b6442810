"""Turns cases and the options that choose among them into the scripts that will run."""

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakmatrix.cases.capacity import read_capacity
from leakmatrix.cases.constants import as_literal, replace_constants
from leakmatrix.cases.script import Case, load_case
from leakmatrix.cases.stepping import StepOptions, StepPlan, plan_steps
from leakmatrix.errors import InputError
from leakmatrix.runs.records import Capacity, Environment
from leakmatrix.targets.families import installed_version


@dataclass(frozen=True)
class Variant:
    case: Case
    name: str
    overrides: dict[str, str]
    source: str
    max_steps: int | None
    step_options: StepOptions
    step_plan: StepPlan
    capacity: Capacity | None = None

    def at_capacity(self, capacity: int, max_steps: int) -> "Variant":
        assert self.capacity is not None
        overrides = self.overrides | {self.capacity.name: str(capacity)}
        source = replace_constants(self.case.source, self.case.constants, overrides)
        return replace(self, overrides=overrides, source=source, max_steps=max_steps)


def load_cases(names: Sequence[str]) -> list[Case]:
    loaded = {case.path.resolve(): (name, case) for name in names for case in [load_case(name)]}
    uses = Counter(case.name for _, case in loaded.values())
    return [case if uses[case.name] == 1 else replace(case, name=name) for name, case in loaded.values()]


def plan_variants(
    cases: Sequence[Case],
    wanted: Sequence[str],
    assignments: Sequence[str],
    steps: int | None,
    options: StepOptions,
    capacity: str | None = None,
) -> list[Variant]:
    """A variant or a constant applies to the cases that have it, and must fit at least one."""
    known = dict.fromkeys(name for case in cases for name in case.variants)
    if unknown := [name for name in wanted if name not in known and name != "all"]:
        raise InputError(f"There is no variant {unknown[0]!r}. Choose from: {', '.join(known)}, or all.")
    literals = dict(_parse_assignment(text, cases) for text in assignments)
    if capacity is not None:
        _require_constant(capacity, "--capacity", cases)
    variants = [
        _with_capacity(_variant(case, name, literals, steps, options), capacity)
        for case in cases
        for name in case.variants
        if name in wanted or "all" in wanted
    ]
    if capacity and not any(variant.capacity and variant.capacity.name == capacity for variant in variants):
        raise InputError(f"--capacity {capacity}: it is None. Give it a value with --set {capacity}=NUMBER.")
    return variants


def cases_of(variants: Sequence[Variant]) -> list[Case]:
    return list({variant.case.name: variant.case for variant in variants}.values())


def _parse_assignment(text: str, cases: Sequence[Case]) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text!r} has no value. Write NAME=VALUE.")
    _require_constant(name.strip(), "--set", cases)
    return name.strip(), as_literal(value.strip())


def _require_constant(name: str, option: str, cases: Sequence[Case]) -> None:
    constants = dict.fromkeys(constant for case in cases for constant in case.constants)
    if name not in constants:
        choices = ", ".join(list(filter(str.isupper, constants)) or constants) or "none"
        raise InputError(f"{option} {name}: there is no such top-level constant. There are: {choices}.")


def _variant(
    case: Case, name: str, literals: dict[str, str], steps: int | None, options: StepOptions
) -> Variant:
    overrides = case.variants[name] | {key: value for key, value in literals.items() if key in case.constants}
    if steps and case.metadata.steps:
        overrides[case.metadata.steps] = str(steps)
    source = replace_constants(case.source, case.constants, overrides)
    if options == StepOptions():
        options = StepOptions(function=case.metadata.step_function)
    return Variant(case, name, overrides, source, steps, options, plan_steps(source, case.path.name, options))


def _with_capacity(variant: Variant, asked: str | None) -> Variant:
    case = variant.case
    name = asked if asked in case.constants else case.metadata.capacity
    if name is None:
        return variant
    changed = {key: ast.parse(text, mode="eval").body for key, text in variant.overrides.items()}
    value = read_capacity(name, case.constants | changed, case.path.name)
    return replace(variant, capacity=Capacity(name=name, value=value) if value else None)


def why_not_applicable(case: Case, environment: Environment) -> str | None:
    if case.metadata.needs is None:
        return None
    needs = Requirement(case.metadata.needs)
    version = installed_version(canonicalize_name(needs.name), environment.packages)
    if version and needs.specifier.contains(version, prereleases=True):
        return None
    return f"The case needs {needs}, and this target has {version or 'none'}. Choose another with --on."
