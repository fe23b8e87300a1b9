"""The picture of Galera's replicas, up and down, under pcs and under us."""

from __future__ import annotations

import math
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lab.benchmark.results import Results, Trial
from lab.benchmark.suites import PCS_RESTART, RESTART
from lab.host import LabError

WIDTH, HEIGHT, MARGIN, LEFT, RIGHT = 820, 356, 20, 84, 792
PANEL, LANE, BAR = 146, 26, 20
# It has a background of its own, so it is legible on a page of either colour, whichever set applies.
STYLE = """
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, "DejaVu Sans", sans-serif; fill: #1f2328 }
.title { font: bold 14px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }
.card { fill: #ffffff; stroke: #d1d9e0 }
.up { fill: #a8cdf0 }
.down { fill: #c4321c }
.axis { stroke: #818b98 }
.returned { stroke: #1f2328; stroke-width: 2 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .card { fill: #0d1117; stroke: #3d444d }
  .up { fill: #24507f }
  .down { fill: #ff8266 }
  .returned { stroke: #e6edf3 }
}
"""


def typical(results: Results, contender: str) -> Trial:
    """The run with the median wall time: a real one, not a blend."""
    good = [trial for trial in results.of("galera", contender) if not trial.error]
    if not good:
        raise LabError(f"the timeline needs a good run of {contender} in the galera suite")
    return sorted(good, key=lambda trial: trial.figures["wall"])[len(good) // 2]


def svg(results: Results) -> str:
    trials = [typical(results, PCS_RESTART), typical(results, RESTART)]
    longest = max(trial.figures[figure] for trial in trials for figure in ("wall", "serving"))
    tick = 10 * math.ceil(longest / 100)
    picture = _Picture(tick * math.ceil(longest * 1.02 / tick))
    for number, trial in enumerate(trials):
        picture.panel(trial, 30 + number * PANEL)
    picture.axis(len(trials) * PANEL + 8, tick)
    picture.legend(HEIGHT - 16)
    indent(picture.root)
    return tostring(picture.root, "unicode") + "\n"


class _Picture:
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        size = {"width": str(WIDTH), "height": str(HEIGHT), "viewBox": f"0 0 {WIDTH} {HEIGHT}"}
        self.root = Element("svg", size, xmlns="http://www.w3.org/2000/svg", role="img")
        SubElement(self.root, "title").text = "Galera's replicas during a restart by pcs and by pcmk-restart"
        SubElement(self.root, "style").text = STYLE
        self._shape("rect", "card", x=0.5, y=0.5, width=WIDTH - 1, height=HEIGHT - 1, rx=6)

    def panel(self, trial: Trial, top: float) -> None:
        figures = trial.figures
        self._text(f"{trial.contender} galera-bundle", MARGIN, top).set("class", "title")
        summary = (
            f"longest gap in writes: {figures['gap']:.1f} s, most down at once: {figures['most_down']:g}"
        )
        self._text(summary, RIGHT, top, "end")
        y = top + 14
        for node, spans in sorted(trial.down.items()):
            self._text(node, MARGIN, y + 15)
            self._shape("rect", "up", x=LEFT, y=y, width=RIGHT - LEFT, height=BAR)
            for since, till in spans:
                x = self._x(since)
                self._shape("rect", "down", x=x, y=y, width=self._x(till) - x, height=BAR)
            y += LANE
        x = self._x(figures["wall"])
        self._shape("line", "returned", x1=x, x2=x, y1=top + 10, y2=y + 16)
        label = f"returns after {figures['wall']:.1f} s"
        if x > WIDTH / 2:
            self._text(label, x - 6, y + 13, "end")
        else:
            self._text(label, x + 6, y + 13)

    def axis(self, y: float, tick: int) -> None:
        self._shape("line", "axis", x1=LEFT, x2=RIGHT, y1=y, y2=y)
        for second in range(0, self.seconds + 1, tick):
            x = self._x(second)
            self._shape("line", "axis", x1=x, x2=x, y1=y, y2=y + 4)
            self._text(f"{second} s", x, y + 18, "middle")

    def legend(self, y: float) -> None:
        for x, kind, label in [(LEFT, "up", "takes writes"), (LEFT + 130, "down", "down")]:
            self._shape("rect", f"{kind} key", x=x, y=y - 11, width=18, height=13)
            self._text(label, x + 24, y)
        self._text("as seen by an SQL client outside the cluster", RIGHT, y, "end")

    def _x(self, second: float) -> float:
        return LEFT + (RIGHT - LEFT) * max(second, 0) / self.seconds

    def _shape(self, tag: str, kind: str, **numbers: float) -> None:
        SubElement(self.root, tag, {"class": kind, **{name: f"{n:.1f}" for name, n in numbers.items()}})

    def _text(self, words: str, x: float, y: float, anchor: str = "start") -> Element:
        text = SubElement(self.root, "text", {"x": f"{x:.1f}", "y": f"{y:.1f}", "text-anchor": anchor})
        text.text = words
        return text
