"""A report in words."""

from collections.abc import Sequence

from ptxgen.common.files import markdown_text
from ptxgen.opdef.family import settings_text
from ptxgen.opdef.op import shape_text
from ptxgen.ptx.tools import ptxas_version
from ptxgen.verify.inspection.report import InspectedEntry, MainLoop, Report, Roofline

_UNKNOWN = "not known"


def facts(report: Report) -> list[tuple[str, str]]:
    """Labels and values."""
    loop = report.main_loop
    rows = [("kernel", f"{report.target} {_settings(report)}")]
    rows += [("entry", f"{entry.name}: {_resources(entry)}") for entry in report.entries]
    rows += [("ptxas note", text) for text in report.notes]
    if loop:
        rows.append(("main loop", f"{loop.instructions} instructions, {_density(loop)}"))
        rows.append(("its mix", ", ".join(f"{count} {name}" for name, count in loop.mix.items())))
    rows.append(("bank conflicts", f"{report.bank_conflicts:,} in the {report.shared_requests:,} requests of one tile"))
    return rows + [("roofline", _roofline(each)) for each in report.rooflines]


def markdown(reports: Sequence[Report]) -> str:
    headings = ["spec", "kernel", "entries", "main loop, instructions to an MMA", "bank conflicts", "roofline"]
    lines = [
        "# Kernels, inspected with no GPU",
        "",
        f"Written by `ptxgen inspect` with ptxas {ptxas_version() or 'missing'}.",
        "No time here was measured: a floor comes from a data sheet, and an estimate from the cost model.",
        "Bank conflicts are counted on the emulator, for one tile.",
        "",
        f"| {' | '.join(headings)} |",
        f"|{'---|' * len(headings)}",
    ]
    for report in reports:
        cells = [
            [report.spec],
            [f"{report.target} {_settings(report)}"],
            [*(f"{entry.name}: {_resources(entry)}" for entry in report.entries), *report.notes],
            [_density(report.main_loop) if report.main_loop else _UNKNOWN],
            [f"{report.bank_conflicts:,}"],
            [_roofline(each) for each in report.rooflines],
        ]
        lines.append(f"| {' | '.join('<br>'.join(map(markdown_text, cell)) for cell in cells)} |")
    return "\n".join(lines) + "\n"


def _settings(report: Report) -> str:
    return settings_text(report.kernel)


def _density(loop: MainLoop) -> str:
    per_weight = f", {loop.instructions_per_weight:.2f} to each weight" if loop.instructions_per_weight else ""
    return f"{loop.instructions_per_mma:.2f} to each {loop.mma}{per_weight}"


def _resources(entry: InspectedEntry) -> str:
    known = f"{entry.threads} threads, {entry.shared_bytes:,} bytes shared"
    if entry.registers is None:
        return f"{known}, registers {_UNKNOWN}"
    residency = f"{entry.blocks_per_sm} resident ({entry.occupancy:.0%} occupancy)"
    return f"{known}, {entry.registers} registers, {entry.spill_bytes} bytes spilled, {residency}"


def _roofline(roofline: Roofline) -> str:
    bound = f"{roofline.flops_per_byte:,.0f} FLOP a byte, {roofline.bound}-bound on {roofline.gpu}"
    times = f"floor {roofline.floor_ms:.3g} ms, estimate {roofline.estimated_ms:.3g} ms"
    return f"{shape_text(roofline.shape)}: {bound}; {times}"
