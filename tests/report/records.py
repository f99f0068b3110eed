"""Records as `tune` writes them, and ways to read a report back."""

import csv
import json
from html.parser import HTMLParser

from tests.support import ptxgen

GEMM = {"op": "gemm", "dtypes": {"a": "f16", "b": "f16", "out": "f16"}, "layout": "nn"}


def record(stages=2, time_ms=1.0, name="demo", m=1000, kernel=None, problem=GEMM, **facts):
    """Without the keys that early records lack, unless `facts` has them."""
    spec = {"format": 1, "name": name, "target": "sm_80", "shape": {"m": m, "n": 1000, "k": 1000}, **problem}
    spec["kernel"] = kernel or {"family": "mma", "tile": [64, 64, 32], "stages": stages}
    head = {"format": 1, "run": "2026-01-01", "basis": "measured", "gpu": "Test GPU", "driver": "CUDA 13.0"}
    return head | {"spec": spec, "code_hash": "a", "status": "verified", "cause": None, "time_ms": time_ms} | facts


def store(results, *lines, under="demo/measured-Test_GPU"):
    path = results / under / "trials.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\n".join(line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines))
    return path


def report(folder, *options):
    done = ptxgen("report", folder, "--json", *options)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def csv_of(folder):
    with (folder / "report.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Node:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    @property
    def text(self):
        return " ".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, tag=None, css=None):
        found = []
        for child in (each for each in self.children if isinstance(each, Node)):
            matches = tag in (None, child.tag) and css in (None, *child.attributes.get("class", "").split())
            found += [child] * matches + child.all(tag, css)
        return found


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("", ())]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(node := Node(tag, attributes))
        self.open += [node] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, text):
        self.open[-1].children.append(text)


def page_of(folder):
    tree = _Tree()
    tree.feed((folder / "report.html").read_text(encoding="utf-8"))
    (root,) = tree.open
    return root
