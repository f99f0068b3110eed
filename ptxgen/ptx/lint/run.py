"""Applying rules to files."""

from collections.abc import Callable, Iterable, Sequence

from ptxgen.errors import InputError
from ptxgen.ptx.lint.findings import Finding, Report, Severity, Skipped, Source
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Needs, Rule, all_rules
from ptxgen.ptx.reading import ModuleText, read_modules
from ptxgen.ptx.tokens import has_more_statements

MAX_STATEMENTS = 2_000_000  # in a module, for which ptxas takes minutes and the rules gigabytes


def lint(
    sources: Iterable[Source],
    rules: Sequence[Rule],
    strict: bool = False,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Report:
    """Unusable files are an `InputError`, which names them all. `progress` is told the step, and counts files."""
    report, unusable, listed = Report(strict), [], list(sources)

    def tell(step: str) -> None:
        progress(step, report.files, len(listed) if len(listed) > 1 else 0)

    for source in listed:
        try:
            _lint_file(source, rules, report, tell)
        except InputError as error:
            unusable.append(str(error))
        report.files += 1
    if unusable:
        raise InputError("\n".join(unusable))
    return report


def _lint_file(source: Source, rules: Sequence[Rule], report: Report, tell: Callable[[str], None]) -> None:
    tell(f"reading {source.path.name}")
    modules = read_modules(source.path) if source.emitted is None else [ModuleText(1, source.emitted)]
    for module in (module for module in modules if has_more_statements(module.code, MAX_STATEMENTS)):
        limit = f"the module has more statements than the limit of {MAX_STATEMENTS:,}"
        raise InputError(f"{source.path}:{module.line}: {limit}; compile its kernels into several files")
    for number, module in enumerate(modules, start=1):
        place = source.path.name + f", module {number:,} of {len(modules):,}" * (len(modules) > 1)
        _lint_module(source, module, rules, report, place, tell)


def _lint_module(
    source: Source, module: ModuleText, rules: Sequence[Rule], report: Report, place: str, tell: Callable[[str], None]
) -> None:
    tell(f"parsing {place}")
    file, name = FileFacts(source, module), str(source.path)
    if file.syntax_error and not file.assembly.accepted:
        # No other rule can run, and a file must not pass because this one was left out.
        rules = list(dict.fromkeys([all_rules()["syntax"], *rules]))
    found: list[Finding] = []
    skipped: dict[str, list[str]] = {}
    for rule in sorted(rules, key=lambda rule: rule.needs is Needs.PTXAS):
        tell(f"assembling {place}" if rule.needs is Needs.PTXAS else f"checking {rule.name} in {place}")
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
    if sum(map(len, skipped.values())) == len(rules):
        raise InputError(f"{name}: none of the chosen rules can run: {'; '.join(skipped)}")
    report.findings += sorted(set(found))
    skips = (Skipped(name, tuple(names), reason) for reason, names in skipped.items())
    report.skipped += [each for each in skips if each not in report.skipped]


def _obstacle(file: FileFacts, rule: Rule) -> str | None:
    error = file.syntax_error
    if rule.needs is Needs.TEXT:
        return None
    if error and not file.assembly.accepted:
        return "the file does not parse"
    if rule.needs is Needs.PTXAS:
        return file.assembly.obstacle
    return f"ptxas takes line {error.line}, but ptxgen cannot read it: {error.cause}" if error else None
