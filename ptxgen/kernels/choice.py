"""Filling in what a spec leaves open."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from ptxgen.errors import ConfigError, suggest
from ptxgen.kernels.family import Axes, Candidate, Family
from ptxgen.kernels.gpus import typical_gpu
from ptxgen.kernels.mma import MMA
from ptxgen.kernels.wgmma import WGMMA
from ptxgen.ops import Gemm, GemmShape
from ptxgen.ptx.targets import Target

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (MMA, WGMMA)}
FAMILY_CHOICES = ("auto", "scalar", "tensor_core", *FAMILIES)


def candidates(op: Gemm, target: Target, axes: Axes) -> list[Candidate]:
    """Every config that can work, with the keys of `axes` limited to their values. Raises if there is none."""
    found: dict[Candidate, None] = {}
    refusals = []
    for family in _able_families(op, target, axes):
        keys = [each.name for each in fields(family.config)]
        own = {key: [tuple(v) if isinstance(v, list) else v for v in axes[key]] for key in keys if key in axes}
        for config in family.space(op, target, own):
            try:
                family.check(op, config, target)
            except ConfigError as refusal:
                refusals.append(refusal)
            else:
                found[Candidate(op, family, config, target)] = None
    if not found:
        first = refusals[0]  # a space lists its least demanding config first
        if first.key in ("kernel.tile", "kernel.warps") and "tile" not in axes:
            raise ConfigError(f"none of the usual tiles works, so name one; for the smallest, {first}", first.key)
        raise first
    return list(found)


def choose(op: Gemm, shapes: Sequence[GemmShape], target: Target, fixed: Mapping[str, Any]) -> Candidate:
    """The candidate with the settings `fixed` that the cost model likes best over `shapes`. Nothing is timed."""
    gpu = typical_gpu(target)
    options = candidates(op, target, {key: [value] for key, value in fixed.items()})
    # Rounded, so that the last bits of a logarithm cannot make two machines choose differently.
    return min(options, key=lambda each: round(sum(math.log(each.estimate(shape, gpu)) for shape in shapes), 9))


def _able_families(op: Gemm, target: Target, axes: Axes) -> list[Family[Any]]:
    """Those that can compute the op and have all the keys. If there is none, the one that came nearest says why."""
    able, refusals = [], []
    for family in _families(axes.get("family", ["auto"])):
        keys = [each.name for each in fields(family.config)]
        unknown = [key for key in axes if key not in (*keys, "family")]
        try:
            family.check_op(op, target)
        except ConfigError as refusal:
            refusals.append((len(unknown), refusal.key == "dtypes.a", refusal))
            continue
        if unknown:
            message = f"the {family.name} family has no '{unknown[0]}'; {suggest(unknown[0], keys)}"
            refusals.append((len(unknown), False, ConfigError(message, f"kernel.{unknown[0]}")))
        else:
            able.append(family)
    if not able:
        raise min(refusals, key=lambda each: each[:2])[2]
    return able


def _families(choices: Sequence[str]) -> list[Family[Any]]:
    for choice in choices:
        if choice not in FAMILY_CHOICES:
            raise ConfigError(f"unknown family {choice!r}; {suggest(choice, FAMILY_CHOICES)}", "kernel.family")
    chosen = [
        family
        for family in FAMILIES.values()
        if {"auto", family.name, "tensor_core" if family.tensor_core else "scalar"} & set(choices)
    ]
    if not chosen:
        raise ConfigError(f"this version has no scalar family; it has {', '.join(FAMILIES)}", "kernel.family")
    return chosen
