from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ptxgen.cli.common import CHECK_FAILED, DeviceName, Json, Paths, Seed, TargetName, clear_errors, note, print_json

if TYPE_CHECKING:
    from ptxgen.spec import Spec
    from ptxgen.tune import Tuning

_SHOWN = 8


def tune(
    paths: Paths = None,
    budget: Annotated[int, typer.Option(min=1, help="Trials for each shape, failures included.")] = 24,
    seconds: Annotated[float | None, typer.Option(min=0, help="Start no trial of a shape after this long.")] = None,
    results: Annotated[Path, typer.Option(metavar="DIR", help="Where records, tables and winners go.")] = Path(
        "results"
    ),
    device: DeviceName = "auto",
    target: TargetName = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Search for the fastest kernel that is right. With no GPU, rank by a cost model and verify the leaders.

    Example: ptxgen tune configs/gemm.yaml --budget 50
    """
    from ptxgen.cli.display import progress_bar
    from ptxgen.devices import Devices
    from ptxgen.ptx.targets import DEFAULT_TARGET, get_target
    from ptxgen.ptx.tools import find_tool
    from ptxgen.spec import load_specs
    from ptxgen.tune import Limits, tune_spec
    from ptxgen.tune.search import check_tunable, tuning_target

    tunings = []
    with clear_errors(as_json), Devices(device) as devices:
        wanted = None if target is None else get_target(target)

        def check(spec: "Spec") -> None:
            chosen = devices.pick(wanted or spec.target or DEFAULT_TARGET)[0]
            check_tunable(spec, chosen, tuning_target(spec, chosen, wanted))

        specs = load_specs(paths or [], check, named_apart=True)
        if find_tool("ptxas") is None:
            note("ptxas was not found, so registers and spills are not known; the 'tools' extra installs it")
        for spec in specs:
            chosen, description = devices.pick(wanted or spec.target or DEFAULT_TARGET)
            note(f"{spec.name}: tuning on {description}")
            for reason in spec.unusable_values(tuning_target(spec, chosen, wanted)):
                note(f"{spec.name}: {reason}")
            with progress_bar(spec.name) as progress:
                tunings.append(tune_spec(spec, chosen, results, wanted, Limits(budget, seconds), seed, progress))
            if not as_json:
                _print(tunings[-1])
            note("\n".join(f"wrote {path}" for path in tunings[-1].files))
            if tunings[-1].crashed:
                note("a candidate crashed the GPU's context, so nothing further was run")
                break

        ok = all(tuning.ok for tuning in tunings)
        if as_json:
            print_json({"ok": ok, "specs": [_summary(tuning) for tuning in tunings]})
    if not ok:
        raise typer.Exit(CHECK_FAILED)


def _print(tuning: "Tuning") -> None:
    from ptxgen.cli.display import print_table
    from ptxgen.tune.tables import cells

    for standings in tuning.standings:
        shown = [trial for rank, trial in enumerate(standings.trials) if rank < _SHOWN or trial.cause]
        rows = [cells(trial, tuning.basis) for trial in shown]
        # To fit a terminal, settings that all rows share go in the title, and the files have the other figures.
        same = {key: rows[0][key] for key in shown[0].candidate.settings() if len({row.get(key) for row in rows}) == 1}
        hidden = (*same, "GB/s", "est. GB/s", "spilled", "shared", "max error")
        title = f"{tuning.name} {standings.shape}, {tuning.target.name}, {len(standings.trials)} trials: {tuning.basis}"
        title += "".join(f"{' ' if index else '; '}{key}={value}" for index, (key, value) in enumerate(same.items()))
        print_table(title, [{key: value for key, value in row.items() if key not in hidden} for row in rows])


def _summary(tuning: "Tuning") -> dict[str, Any]:
    shapes = [
        {
            "shape": standings.shape.to_dict(),
            "trials": len(standings.trials),
            "failures": sum(trial.cause is not None for trial in standings.trials),
            "best": (best := standings.winner) and {"config": best.candidate.settings(), "time_ms": best.time_ms},
        }
        for standings in tuning.standings
    ]
    basis = {"basis": tuning.basis.kind, "gpu": tuning.basis.gpu}
    return {
        "spec": tuning.name,
        "target": tuning.target.name,
        **basis,
        "shapes": shapes,
        "files": list(map(str, tuning.files)),
    }
