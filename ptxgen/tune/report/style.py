"""The page's style sheet."""

_LIGHT = ("#1f6fc5", "#d97706", "#0f9270", "#a346b8", "#0e9bb5", "#7d7d1c", "#d1508f", "#6b7280")
_DARK = ("#62a8f5", "#f5a83f", "#3ccba2", "#cf8be0", "#55d0e6", "#c2c255", "#f08fbd", "#a6adba")
COLOURS = len(_LIGHT)


def _families(colours: tuple[str, ...]) -> str:
    return " ".join(f".c{index} {{ --family: {colour} }}" for index, colour in enumerate(colours))


STYLE = f"""
{_families(_LIGHT)}
:root {{ color-scheme: light dark; --paper: #fff; --ink: #1b1f27; --quiet: #596170; --rule: #e1e4ea;
  --tint: #f3f5f8; --link: #1a5fb0; --bad: #c22b2b; --measured: #0f9270; --estimated: #d97706 }}
@media (prefers-color-scheme: dark) {{
  {_families(_DARK)}
  :root {{ --paper: #14171c; --ink: #e4e7ec; --quiet: #9ba3b1; --rule: #2d333d; --tint: #1e232b; --link: #7db8f7;
    --bad: #ff8080 }}
}}
body {{ max-width: 1400px; margin: 0 auto; padding: 16px 16px 48px; background: var(--paper); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }}
h1 {{ margin: 0; font-size: 24px }}
h2 {{ margin: 24px 0 8px; padding: 6px 10px; font-size: 18px; background: var(--tint); border-left: 4px solid }}
h2.measured {{ border-color: var(--measured) }}
h2.estimated {{ border-color: var(--estimated) }}
h4 {{ margin: 16px 0 0; font-size: 14px }}
p, ul {{ margin: 4px 0 8px }}
a {{ color: var(--link) }}
nav {{ display: flex; flex-wrap: wrap; gap: 2px 20px }}
.quiet, .legend {{ color: var(--quiet) }}
.skipped, tr.failed td.status, td.cause {{ color: var(--bad) }}
details {{ border-top: 1px solid var(--rule) }}
details[open] {{ padding-bottom: 16px }}
summary {{ padding: 8px 0; cursor: pointer }}
summary span {{ margin-left: 10px }}

.caption {{ margin: 14px 0 0 }}
.scroll {{ margin: 4px 0 12px; overflow-x: auto }}
table {{ width: 100%; border-collapse: collapse; font-size: 12.5px; font-variant-numeric: tabular-nums }}
th, td {{ padding: 3px 6px; text-align: right; vertical-align: top; overflow-wrap: normal }}
th {{ color: var(--quiet); font-weight: 600; vertical-align: bottom; border-bottom: 1px solid var(--quiet) }}
td {{ white-space: nowrap; border-bottom: 1px solid var(--rule) }}
.spec, .shape, .problem, .kernel, .result, .family, .status, .cause, .note {{ text-align: left }}
td.spec, td.shape {{ white-space: normal }}
td.problem, td.kernel, td.cause, td.note {{ min-width: 190px; white-space: normal; overflow-wrap: anywhere }}
td.problem, td.kernel, td.note {{ color: var(--quiet) }}
td.kernel, td.cause {{ min-width: 280px }}
tr.leader {{ background: var(--tint); font-weight: 600 }}
tr.leader td.note {{ font-weight: 400 }}

.panels {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(280px, 100%), 1fr)); gap: 0 20px }}
.panels.bars {{ grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr)) }}
figure {{ min-width: 0; margin: 8px 0 0 }}
figcaption {{ font-weight: 600 }}
.frame {{ padding: 8px 18px 38px 0 }}
svg {{ display: block; width: 100%; overflow: visible }}
text {{ fill: var(--quiet); font-size: 11.5px }}
text.strong {{ fill: var(--ink) }}
text.middle {{ text-anchor: middle }}
text.end {{ text-anchor: end }}
path {{ fill: none; stroke: var(--family, var(--ink)); vector-effect: non-scaling-stroke }}
path.rule {{ stroke: var(--rule); shape-rendering: crispEdges }}
path.record {{ stroke-width: 1.5; stroke-opacity: .7 }}
path.median {{ stroke-width: 2 }}
path.bar {{ stroke-width: 11 }}
path.unsettled {{ stroke-opacity: .4 }}
path.dot {{ stroke-width: 7; stroke-linecap: round; stroke-opacity: .75 }}
path.failure {{ stroke: var(--bad) }}
path.best {{ stroke-width: 16; stroke-opacity: .28 }}
.legend {{ display: flex; flex-wrap: wrap; gap: 0 16px; font-size: 12.5px }}
.key::before {{ content: ""; display: inline-block; width: 9px; height: 9px; margin-right: 5px; border-radius: 50%;
  background: var(--family, var(--ink)); vertical-align: middle }}
.key.dash::before {{ width: 16px; height: 2px; border-radius: 0; opacity: .7 }}
.key.ring::before {{ width: 14px; height: 14px; opacity: .28 }}
"""
