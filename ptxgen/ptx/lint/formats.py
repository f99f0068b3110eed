"""A report as text, JSON, GitHub annotations or SARIF."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ptxgen import __version__
from ptxgen.common.files import printable
from ptxgen.ptx.lint.findings import Finding, Report, Severity
from ptxgen.ptx.lint.registry import all_rules


def as_text(report: Report) -> str:
    lines = [
        printable(f"{each.file}:{_file_line(each)}: {each.severity}: {_message(each)} [{each.rule}]")
        for each in report.findings
    ]
    return "\n".join([*lines, _summary(report)])


def as_json(report: Report) -> str:
    findings, skipped = list(map(asdict, report.findings)), list(map(asdict, report.skipped))
    return json.dumps({"ok": report.ok, "files": report.files, "findings": findings, "skipped": skipped}, indent=2)


def as_github(report: Report) -> str:
    lines = [
        f"::{each.severity} file={_escaped(each.file, ':,')},line={_file_line(each)},title={each.rule}"
        f"::{_escaped(_message(each))}"
        for each in report.findings
    ]
    lines += [f"::notice title=ptxgen lint::{_escaped(note)}" for note in skip_notes(report)]
    return "\n".join([*lines, _summary(report)])


def as_sarif(report: Report) -> str:
    rules = [
        {
            "id": rule.name,
            "shortDescription": {"text": rule.summary},
            "help": {"text": rule.manual},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in all_rules().values()
    ]
    notes = [{"level": "note", "message": _sarif_message(note)} for note in skip_notes(report)]
    run = {
        "tool": {"driver": {"name": "ptxgen", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": list(map(_sarif_result, report.findings)),
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


FORMATS: dict[str, Callable[[Report], str]] = {"text": as_text, "json": as_json, "github": as_github, "sarif": as_sarif}


def skip_notes(report: Report) -> Iterator[str]:
    """One sentence for each reason, however many files share it."""
    files: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for each in report.skipped:
        files.setdefault((each.rules, each.reason), []).append(each.file)
    for (rules, reason), names in files.items():
        yield f"skipped {', '.join(rules)} for {names[0] if len(names) == 1 else f'{len(names)} files'}: {reason}"


def _summary(report: Report) -> str:
    errors = sum(each.severity is Severity.ERROR for each in report.findings)
    counts = (errors, "error"), (len(report.findings) - errors, "warning"), (report.files, "file")
    summary = "{}, {} in {}".format(*(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts))
    return summary + "; some checks were skipped" * bool(report.skipped)


def _file_line(finding: Finding) -> int:
    return 1 if finding.emitted else finding.line


def _message(finding: Finding) -> str:
    return f"line {finding.line} of the emitted PTX: {finding.message}" if finding.emitted else finding.message


def _escaped(text: str, separators: str = "") -> str:
    """A workflow command ends at a line break, and its properties at a colon or a comma."""
    for char in f"%\r\n{separators}":
        text = text.replace(char, f"%{ord(char):02X}")
    return printable(text)


def _sarif_message(text: str) -> dict[str, str]:
    # In SARIF's plain text, braces make a placeholder and "](" makes a link.
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _sarif_result(finding: Finding) -> dict[str, Any]:
    path = Path(finding.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": _file_line(finding)}}
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _sarif_message(_message(finding)),
        "locations": [{"physicalLocation": place}],
    }
