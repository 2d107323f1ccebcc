"""Draw the README's chart from the reports, and print its table: python tools/make_chart.py"""

from pathlib import Path

DOCUMENTS = Path(__file__).parents[1] / "documents"
REPORTS = {"2 EPYC cores": "cpu.md", "H100": "h100.md"}
HEADLINES = {
    "Matrix product, 2048 square": "product-2048-nn",
    "Training step, small MLP": "mlp",
    "Training step, ResNet-18": "resnet18",
    "Training step, GPT-2 small": "gpt2",
    "Heston paths, QE scheme": "heston-qe",
    "SmolLM2 decoding, batch 1": "llm-smollm2-decode-1 ",
    "Aligning sensor streams, large": "align-large",
}


def speed(report, benchmark):
    """As the report prints it; empty if the row has no peer there."""
    lines = (DOCUMENTS / "reports" / report).read_text().splitlines()
    header = next(at for at, line in enumerate(lines) if line.startswith("| benchmark |"))
    row = next(line for line in lines[header:] if line.startswith(f"| {benchmark}"))
    return row.split("|")[lines[header].split("|").index(" speed ")].strip()


def speeds():
    return {work: [speed(r, name) for r in REPORTS.values()] for work, name in HEADLINES.items()}


def table():
    rows = [["Work", *REPORTS], *([work, *each] for work, each in speeds().items())]
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---|--:|--:|", *body])


def draw(path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, (machine, colour) in enumerate(zip(REPORTS, ("#3b6ea5", "#d9822b"), strict=True)):
        found = {at: each[number] for at, each in enumerate(speeds().values()) if each[number]}
        places = [at + 0.38 * (number - 0.5) for at in found]
        lengths = [float(each) - 1 for each in found.values()]
        bars = axes.barh(places, lengths, 0.36, left=1, color=colour, label=machine)
        axes.bar_label(bars, list(found.values()), padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(0.5, 40)
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.minorticks_off()
    axes.set_xlabel("Our speed over stock PyTorch in fp32")
    axes.set_yticks(range(len(HEADLINES)), list(HEADLINES))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    with rc_context({"svg.hashsalt": "spectralmc", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(DOCUMENTS / "speed.svg")
    print(table())
