"""Applying rules to files."""

from collections.abc import Iterable, Sequence

from ptxgen.errors import InputError
from ptxgen.lint.findings import Finding, Report, Severity, Skipped, Source
from ptxgen.lint.model import FileFacts
from ptxgen.lint.registry import Needs, Rule, all_rules


def lint(sources: Iterable[Source], rules: Sequence[Rule], strict: bool = False) -> Report:
    """Unusable files are an `InputError`, which names them all."""
    report, unusable = Report(strict), []
    for source in sources:
        try:
            _lint_file(source, rules, report)
        except InputError as error:
            unusable.append(str(error))
    if unusable:
        raise InputError("\n".join(unusable))
    return report


def _lint_file(source: Source, rules: Sequence[Rule], report: Report) -> None:
    file, name = FileFacts(source), str(source.path)
    if file.syntax_error and not file.assembly.accepted:
        # No other rule can run, and a file must not pass because this one was left out.
        rules = list(dict.fromkeys([all_rules()["syntax"], *rules]))
    found: list[Finding] = []
    skipped: dict[str, list[str]] = {}
    for rule in sorted(rules, key=lambda rule: rule.needs is Needs.PTXAS):
        if reason := _obstacle(file, rule):
            skipped.setdefault(reason, []).append(rule.name)
            continue
        # What ptxas says of a line that already has an error is the same thing in other words.
        blamed = {each.line for each in found if rule.needs is Needs.PTXAS and each.severity is Severity.ERROR}
        found += [
            Finding(name, hit.line, rule.name, hit.severity or rule.severity, hit.message, source.emitted is not None)
            for hit in rule.check(file)
            if not (hit.line in blamed and rule.name == "ptxas-error")
        ]
    report.files += 1
    report.findings += sorted(set(found))
    report.skipped += [Skipped(name, tuple(names), reason) for reason, names in skipped.items()]


def _obstacle(file: FileFacts, rule: Rule) -> str | None:
    error = file.syntax_error
    if rule.needs is Needs.TEXT:
        return None
    if error and not file.assembly.accepted:
        return "the file does not parse"
    if rule.needs is Needs.PTXAS:
        return file.assembly.obstacle
    return f"ptxas takes line {error.line}, but ptxgen cannot read it: {error.cause}" if error else None
