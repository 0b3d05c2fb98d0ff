"""The page that `kgen tune --report` writes."""

from html.parser import HTMLParser
from pathlib import Path

import pytest

import kgen
from kgen.cli import floors
from kgen.cli.report import LogAxis, require_writable, write_report
from kgen.runtime.stream import choose_stream

MARKUP = '</title></svg><script src="x">&amp;{{ 1 + 1 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag, style=None):
        return [found for name, found in self.tags if name == tag and style in (None, found.get("class"))]


def searched(problem, flops, *times):
    candidates = [{"config": "width=4", "seconds": t, "failure": None if t else MARKUP} for t in times]
    best = min(filter(None, times))
    fields = {"config": "width=4", "seconds": best, "default_seconds": times[0], "flops": flops}
    return {"problem": problem, **fields, "searched": True, "candidates": candidates}


def page_of(folder, problems, stream=None, device="a device"):
    write_report(folder / "report.html", [{"device": device, "problems": problems}], stream)
    return Page(folder / "report.html")


def test_each_candidate_is_drawn_in_order_at_its_time(tmp_path):
    page = page_of(tmp_path, [searched("softmax x=4x8", 0, 2e-3, None, 1e-3, 1.5e-3, 1.0)])
    across, down = ([float(dot[name]) for dot in page.all("circle", "dot")] for name in ("cx", "cy"))
    assert across == sorted(across) and down[0] < down[2] < down[1]
    assert down[2] == pytest.approx((down[0] + down[1]) / 2, abs=0.1)
    assert len(page.all("text", "failed")) == len(page.all("circle", "hollow")) == 1
    assert page.all("path", "best")[0]["d"].startswith(f"M{across[0]} {down[0]}H{across[1]}V{down[1]}H")


def test_text_stays_text_and_the_page_loads_nothing(tmp_path):
    problems = [searched("softmax x=4x8", 0, 1.0, None), {"problem": MARKUP, "error": MARKUP}, {"problem": "later"}]
    page = page_of(tmp_path, problems, device=MARKUP)
    assert page.text.count(MARKUP) == 4 and "not reached" in page.text
    assert not page.all("script") and not any({"src", "href"} & found.keys() for _, found in page.tags)


def test_every_timed_problem_is_held_against_the_roofline(tmp_path, monkeypatch):
    monkeypatch.setattr(floors, "COPY_BYTES", 1 << 16)
    for name in ("CPU_MATMUL", "GPU_MATMUL"):
        monkeypatch.setattr(floors, name, 64)
    problems = [
        searched("matmul m=?m<=8 n=8 k=8", 1024, 1e-5),
        searched("matmul m=0 n=8 k=8", 0, 1e-7),
        searched("softmax x=4x8", 0, 1e-5),
        {"problem": "softmax x=4x9"},
    ]
    page = page_of(tmp_path, problems, choose_stream())
    assert len(page.all("meter")) == 3 and len(page.all("g")) == 1 and "GB/s" in page.text


def test_an_axis_has_room_around_a_single_value():
    assert LogAxis([100]).ticks == [10, 100, 1000] and LogAxis([100]).share(100) == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["workload.txt", "absent/report.html", "folder.html"])
def test_a_path_that_is_no_place_for_a_report_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("folder.html").mkdir()
    require_writable(Path("report.html"))
    with pytest.raises(kgen.Error, match=f"--report {name}"):
        require_writable(Path(name))
