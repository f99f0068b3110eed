from dataclasses import asdict

import typer

from ptxgen.cli.common import CHECK_FAILED, Json, clear_errors, print_json


def doctor(as_json: Json = False) -> None:
    """Say what this machine has and lacks, what each lack costs, and how to mend it.

    It fails only if emit, verify or tune cannot work. They need neither a GPU nor ptxas.

    \b
    Examples:
      ptxgen doctor
      ptxgen doctor --json
    """
    from ptxgen.cli.display import wrapped
    from ptxgen.cli.health import examine

    with clear_errors(as_json):
        checks = examine()
        blocking = [check.name for check in checks if check.blocking]
        if as_json:
            print_json({"ok": not blocking, "checks": list(map(asdict, checks))})
        else:
            width = max(len(check.name) for check in checks)
            for check in checks:
                print(wrapped(check.detail, f"{check.name:<{width}}  {check.status:<8} "))
                for label, text in (("cost:", check.cost), ("fix:", check.fix)) if check.status != "ok" else ():
                    print(wrapped(text or "", f"{'':<{width}}    {label:<6} "))
            verdict = f"Mend first: {', '.join(blocking)}." if blocking else "emit, verify and tune can run here."
            print(f"\n{wrapped(verdict)}")
    if blocking:
        raise typer.Exit(CHECK_FAILED)
