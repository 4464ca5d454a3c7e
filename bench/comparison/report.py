"""Turns pytest-benchmark's results into a Markdown table and a chart."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from bench.case import TWIN, Case
from bench.cases import TABLE

COLUMNS = (
    "Case",
    "Rows",
    "fastnets",
    "NumPy twin",
    "Rivals",
    "Speed-up",
    "Target",
    "Of peak",
    "Answers",
)
MOST_BARS = 50
LEGEND = (
    "Times are the best of their rounds. The speed-up is over the fastest rival; a loss or a "
    "missed target is bold. A time with ≈ was taken on the stated number of rows and scaled up. "
    "Test errors are in brackets: root mean square, or the share of wrong labels."
)


def duration(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    size, unit = next(
        u for u in [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")] if seconds >= 0.9995 * u[0]
    )
    return f"{seconds / size:.3g} {unit}"


@dataclass(frozen=True)
class Timing:
    measured: float
    rows: int
    scale: float
    error: float | None
    flops: float | None
    dtype: str
    agrees: bool

    @property
    def seconds(self) -> float:
        return self.measured * self.scale

    def __str__(self) -> str:
        if self.scale > 1:
            return f"≈ {duration(self.seconds)} from {self.rows:,} rows"
        return duration(self.seconds) + ("" if self.error is None else f" [{self.error:.4g}]")


@dataclass(frozen=True)
class Result:
    """All the timings of one case."""

    case: Case
    timings: dict[str, Timing]

    @property
    def rivals(self) -> list[str]:
        """Fastest first."""
        names = self.timings.keys() - {"fastnets", TWIN}
        return sorted(names, key=lambda name: self.timings[name].seconds)

    @property
    def speed_up(self) -> float | None:
        if not self.rivals or "fastnets" not in self.timings:
            return None
        return self.timings[self.rivals[0]].seconds / self.timings["fastnets"].seconds

    @property
    def is_headline(self) -> bool:
        """Whether it has a target for speed, or loses."""
        return (self.case.target or 1) > 1 or self.speed_up < 1

    def cells(self, peak: dict[str, float]) -> list[str]:
        ours, target, ratio = self.timings.get("fastnets"), self.case.target, self.speed_up
        emphasis = "**" if ratio and ratio < (target or 1) else ""
        differing = ", ".join(name for name, timing in self.timings.items() if not timing.agrees)
        verdict = f"**differ: {differing}**" if differing else "agree"
        return [
            self.case.name,
            f"{max(timing.rows for timing in self.timings.values()):,}",
            str(ours or ""),
            str(self.timings.get(TWIN, "")),
            "; ".join(f"{name} {self.timings[name]}" for name in self.rivals),
            f"{emphasis}{ratio:.2f}×{emphasis}" if ratio else "",
            f"{target:g}×" if target else "",
            f"{ours.flops / ours.seconds / peak[ours.dtype]:.0%}" if ours and ours.flops else "",
            verdict if ours and len(self.timings) > 1 else "",
        ]


def collect(benchmarks: list[dict]) -> list[Result]:
    timings: dict[str, dict[str, Timing]] = {name: {} for name in TABLE}
    for entry in benchmarks:
        if entry["extra_info"]:
            name, contender = entry["param"].split("/")
            timings[name][contender] = Timing(entry["stats"]["min"], **entry["extra_info"])
    return [Result(TABLE[name], found) for name, found in timings.items() if found]


def markdown(run: dict, results: list[Result]) -> str:
    machine = run["machine_info"]
    cpu = machine["cpu"].get("brand_raw", machine["machine"])
    peaks = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {t}" for t, rate in machine["peak"].items())
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    lines = [
        "# Benchmarks\n",
        f"- Machine: {cpu}, {machine['cores']} cores, {machine['system']}.",
        f"- Peak, measured with BLAS: {peaks}.",
        f"- Versions: Python {machine['python_version']}, {versions}.",
        f"- Not installed: {', '.join(run['missing']) or 'none'}.",
        f"- Failed: {', '.join(run['failed']) or 'none'}.",
        f"\n{LEGEND}",
    ]
    for family, members in groupby(results, lambda result: result.case.name.partition(".")[0]):
        rows = [COLUMNS, ["---"] * len(COLUMNS), *(r.cells(machine["peak"]) for r in members)]
        lines += [f"\n## {family}\n", *(f"| {' | '.join(cells)} |" for cells in rows)]
    return "\n".join(lines) + "\n"


def chart(results: list[Result]) -> Figure:
    """One bar for each case, from parity to its speed-up."""
    figure = Figure(figsize=(9, 1 + 0.28 * max(len(results), 3)), layout="constrained")
    ax = figure.subplots()
    for place, result in enumerate(results):
        ratio = result.speed_up
        ax.barh(place, ratio - 1, left=1, color="tab:blue" if ratio >= 1 else "tab:red")
        if result.case.target:
            ax.plot(result.case.target, place, "k|", markersize=12)
        label = f"{ratio:.2f}× {result.rivals[0]}"
        ax.text(1.01, place, label, transform=ax.get_yaxis_transform(), va="center")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log", base=2)
    ax.set_xlabel("Speed-up over the fastest rival; | marks the target")
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.set_yticks(range(len(results)), [result.case.name for result in results])
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def write_report(run: dict, folder: Path) -> str:
    """Write results.md and results.png, and return the text."""
    results = collect(run["benchmarks"])
    text = markdown(run, results)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(text, encoding="utf-8")
    compared = [result for result in results if result.speed_up]
    if len(compared) > MOST_BARS:
        compared = [result for result in compared if result.is_headline]
    chart(compared).savefig(folder / "results.png", dpi=120)
    return text
