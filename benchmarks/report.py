"""Results as Markdown tables and as a plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import table
from benchmarks.contenders import CACHED_JAX, EAGER, LABELS, PEERS
from benchmarks.results import Result
from benchmarks.workload import NAMES


def ratios(race: Result, name: str) -> np.ndarray:
    """The quartiles of a contender's step time over cellnet's in the same round."""
    own = race["seconds"][name]
    return np.percentile(np.divide(own, race["seconds"]["cellnet"][: len(own)]), [25, 50, 75])


def fastest(race: Result, among: Sequence[str] = PEERS) -> str:
    return min((name for name in among if name in race["seconds"]), key=lambda name: ratios(race, name)[1])


def one(result: Result) -> str:
    """A single race or memory watch."""
    if result["kind"] == "watch":
        rows = [[steps, f"{resident:.1f}", f"{gpu:.1f}"] for steps, resident, gpu in result["samples"]]
        return _markdown(["After step", "Resident MiB, largest rank", "GPU MiB"], rows)
    rows = [
        [LABELS[name], len(times), _milliseconds(result, name), _spread(result, name)]
        for name, times in result["seconds"].items()
    ]
    peer = fastest(result)
    return (
        _markdown(["Contender", "Bursts", "Median step, ms", "Time over cellnet's: median (quartiles)"], rows)
        + f"\ncellnet is {ratios(result, peer)[1]:.2f} times as fast as the fastest peer, {LABELS[peer]}."
    )


def everything(results: list[Result]) -> str:
    def of(kind: str) -> list[Result]:
        return [result for result in results if result["kind"] == kind]

    machines = dict.fromkeys(result["machine"] for result in results if "machine" in result)
    versions = dict.fromkeys(version for result in results for version in result.get("versions", []))
    usual = _races(results)
    sections = {
        "Speed": _against([(race, PEERS, target) for race, target in _targeted(results)]),
        "Step times, ms": _step_times(usual),
        **{f"Distance from the core's peak of {peak['gflops']:.0f} GFLOP/s": _peak(usual, peak) for peak in of("peak")},
        "Two threads": _against([(race, EAGER, table.THREADS_TARGET) for race in _races(results, threads=2)]),
        "Ten times the batch": _scaled(_races(results, scale=10), usual),
        **{f"GPU, {dtype}": _on_gpu(results, dtype) for dtype in ("float32", "bfloat16")},
        **{f"Launch to first loss, {start['workload']}": _start(start) for start in of("start")},
        "First step with empty caches, seconds": _cold(of("cold")),
        **{f"Peak memory, {memory['workload']}": _memory(memory) for memory in of("memory")},
        **{f"Memory over time, {watch['workload']} at {watch['ranks']} rank(s)": one(watch) for watch in of("watch")},
    }
    heading = f"{'; '.join(machines)}. {', '.join(versions)}.\n" if machines else ""
    return heading + "".join(f"\n### {title}\n{text}" for title, text in sections.items() if text)


def plot(results: list[Result], path: Path) -> None:
    """A bar for each target: cellnet's speed over the fastest peer's."""
    import matplotlib
    from matplotlib.figure import Figure

    if not (rows := _targeted(results)):
        raise SystemExit("There is nothing to plot. Run `python -m benchmarks --table speed` first.")
    peers, targets = [fastest(race) for race, _ in rows], np.array([target for _, target in rows])
    low, speed, high = np.array([ratios(race, peer) for (race, _), peer in zip(rows, peers, strict=True)]).T
    places = np.arange(len(rows))
    figure = Figure(figsize=(7.5, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(places, speed, 0.65, color="#7fb2dc", xerr=[speed - low, high - speed], ecolor="#38678f", label="cellnet")
    axes.scatter(targets, places, 190, "#c2410c", marker="|", linewidths=2, zorder=3, label="target")
    axes.axvline(1, color="0.35", linewidth=1, linestyle=":", label="fastest peer")
    axes.set_yticks(
        places, [f"{race['workload']}, {race['ranks']} rank{'s' * (race['ranks'] > 1)}" for race, _ in rows]
    )
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="Speed over the fastest peer's: median and quartiles")
    axes.spines[["top", "right"]].set_visible(False)
    for place, peer in enumerate(peers):
        axes.text(1.01, place, f"{speed[place]:.2f}x {LABELS[peer]}", va="center", transform=axes.get_yaxis_transform())
    figure.suptitle(rows[0][0]["machine"], fontsize="medium")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path)


def _races(results: list[Result], **setting: object) -> list[Result]:
    wanted = {"kind": "race", "device": "cpu", "dtype": "float32", "threads": 1, "scale": 1} | setting
    races = [result for result in results if wanted.items() <= ({"dtype": "float32"} | result).items()]
    return sorted(races, key=lambda race: (NAMES.index(race["workload"]), race["ranks"]))


def _targeted(results: list[Result]) -> list[tuple[Result, float]]:
    return [
        (race, target) for race in _races(results) if (target := table.TARGETS.get((race["workload"], race["ranks"])))
    ]


def _on_gpu(results: list[Result], dtype: str) -> str:
    races = {
        name: race
        for name, scale in table.GPU_SCALES.items()
        for race in _races(results, workload=name, device="gpu", dtype=dtype, scale=scale, ranks=1)
    }
    targets = _against([(races[name], peers, target) for name, peers, target in table.GPU_TARGETS if name in races])
    return targets and f"{targets}\n\nStep times, ms:\n\n{_step_times(list(races.values()))}"


def _against(entries: list[tuple[Result, Sequence[str], float]]) -> str:
    rows = []
    for race, peers, target in entries:
        if race["seconds"].keys() & peers:
            peer = fastest(race, peers)
            met = _yes(ratios(race, peer)[1] >= target)
            rows.append([race["workload"], race["ranks"], f"{target}x", _spread(race, peer), met, LABELS[peer]])
    return _markdown(["Workload", "Ranks", "Target", "Result: median (quartiles)", "Met", "Fastest peer"], rows)


def _step_times(races: list[Result]) -> str:
    names = [name for name in LABELS if any(name in race["seconds"] for race in races)]
    rows = [[race["workload"], race["ranks"], *(_milliseconds(race, name) for name in names)] for race in races]
    return _markdown(["Workload", "Ranks", *map(LABELS.__getitem__, names)], rows)


def _peak(races: list[Result], peak: Result) -> str:
    rows = []
    for race in races:
        rate = race["flops"] / np.median(race["seconds"]["cellnet"]) / 1e9
        share = f"{rate / peak['gflops']:.0%}"
        rows.append([race["workload"], race["ranks"], f"{race['flops'] / 1e6:,.0f}", f"{rate:.1f}", share])
    return _markdown(["Workload", "Ranks", "MFLOP a step and rank", "cellnet, GFLOP/s a core", "Of the peak"], rows)


def _scaled(races: list[Result], usual: list[Result]) -> str:
    before = {(race["workload"], race["ranks"]): _milliseconds(race, "cellnet") for race in usual}
    rows = []
    for race in races:
        peer, small = fastest(race), before.get((race["workload"], race["ranks"]), "")
        times = [small, _milliseconds(race, "cellnet"), _milliseconds(race, peer)]
        rows.append([race["workload"], race["batch"], *times, _spread(race, peer), LABELS[peer]])
    return _markdown(["Workload", "Batch", "cellnet at a tenth, ms", "cellnet, ms", "Peer, ms", "Speed", "Peer"], rows)


def _start(start: Result) -> str:
    warm = start["warm"]
    rows = [
        ["cellnet, cold", f"{start['cold']:.1f}"],
        *([LABELS.get(name, name), f"{warm[name]:.2f}"] for name in warm),
    ]
    text = _markdown(["Program", "Seconds"], rows)
    for name in (name for name in ("jax", CACHED_JAX) if name in warm):
        speed = warm[name] / warm["cellnet"]
        verdict = f"Target: {table.START_TARGET}x. Met: {_yes(speed >= table.START_TARGET)}."
        text += f"\nA warm start is {speed:.2f} times as fast as that of {LABELS.get(name, name)}. {verdict}\n"
    return text


def _cold(starts: list[Result]) -> str:
    rows = []
    for start in starts:
        own, peer = start["seconds"]["cellnet"], start["seconds"]["compile"]
        most = table.COLD_TARGETS[start["workload"]]
        rows.append(
            [start["workload"], f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.2f}", most, _yes(own / peer <= most)]
        )
    return _markdown(["Workload", "cellnet", LABELS["compile"], "Ratio", "At most", "Met"], rows)


def _memory(memory: Result) -> str:
    rows = [[LABELS["eager"], f"{memory['eager']:.0f}", "1.00", ""]]
    for state in ("cold", "warm"):
        ratio = memory[state] / memory["eager"]
        rows.append([f"cellnet, {state}", f"{memory[state]:.0f}", f"{ratio:.2f}", _yes(ratio <= table.MEMORY_TARGET)])
    return _markdown(["Program", "Resident MiB", "Over eager's", f"At most {table.MEMORY_TARGET}"], rows)


def _milliseconds(race: Result, name: str) -> str:
    return f"{np.median(race['seconds'][name]) * 1e3:.2f}" if name in race["seconds"] else ""


def _spread(race: Result, name: str) -> str:
    return "{1:.2f}x ({0:.2f} to {2:.2f})".format(*ratios(race, name))


def _yes(met: object) -> str:
    return "yes" if met else "**no**"


def _markdown(header: list[str], rows: Sequence[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [header, *rows]]
    return "\n".join(["", lines[0], "|---" * len(header) + "|", *lines[1:], ""]) if rows else ""
