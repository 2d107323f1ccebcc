"""Draw the README's chart from the reports, and print its tables: python tools/make_chart.py"""

from pathlib import Path

DOCUMENTS = Path(__file__).parents[1] / "documents"
CHART = DOCUMENTS / "speed.svg"

# Each maps the README's label to a column's heading, or to the start of a row's name.
GPU_REPORT = "reports/h200.md"
MATRIX_COLUMNS = {"Over compiled bf16": "compiled autocast", "Over eager fp32": "eager fp32"}
MATRIX_ROWS = {
    "Training step, GPT-2 small": "matrix-gpt2",
    "Training step, 1B Llama": "matrix-llama",
    "Training step, ResNet-18": "matrix-resnet18",
}
IEEE_REPORTS = {"H200": GPU_REPORT, "2 EPYC cores": "reports/cpu.md"}
IEEE_ROWS = {
    "Matrix product, 2048 square": "product-2048-nn",
    "Training step, small MLP": "mlp",
    "Training step, ResNet-18": "resnet18",
    "Training step, GPT-2 small": "gpt2",
    "Heston paths, QE scheme": "heston-qe",
    "SmolLM2 decoding, batch 1": "llm-smollm2-decode-1 ",
    "Aligning sensor streams, large": "align-large",
}


def cell(page, column, row):
    """As the page prints it, in its first table with that column. It is empty without a peer."""
    lines = (DOCUMENTS / page).read_text().splitlines()
    headers = (at for at in range(len(lines) - 1) if lines[at + 1].startswith("| ---"))
    header = next(at for at in headers if f"| {column} |" in lines[at])
    found = next(line for line in lines[header:] if line.startswith(f"| {row}"))
    return found.split("|")[lines[header].split("|").index(f" {column} ")].strip()


def matrix_speeds():
    return {
        series: {work: cell(GPU_REPORT, column, row) for work, row in MATRIX_ROWS.items()}
        for series, column in MATRIX_COLUMNS.items()
    }


def ieee_speeds():
    return {
        series: {work: cell(report, "speed", row) for work, row in IEEE_ROWS.items()}
        for series, report in IEEE_REPORTS.items()
    }


def table(corner, speeds):
    works = next(iter(speeds.values()))
    rows = [[corner, *speeds], *([work, *(s[work] for s in speeds.values())] for work in works)]
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---|--:|--:|", *body])


def tables():
    matrix = table("`matrix-1` on an H200", matrix_speeds())
    return f"{matrix}\n\n{table('`ieee-1`, over eager fp32', ieee_speeds())}"


def draw_panel(axes, title, speeds, colours):
    for number, ((series, figures), colour) in enumerate(zip(speeds.items(), colours, strict=True)):
        found = {at: figure for at, figure in enumerate(figures.values()) if figure}
        places = [at + 0.4 * (number - 0.5) for at in found]
        lengths = [float(figure) - 1 for figure in found.values()]
        bars = axes.barh(places, lengths, 0.38, left=1, color=colour, label=series)
        axes.bar_label(bars, list(found.values()), padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(0.45, 50)
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.minorticks_off()
    works = list(next(iter(speeds.values())))
    axes.set_yticks(range(len(works)), works)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.legend(frameon=False, loc="upper right", fontsize=9, borderaxespad=0)


def draw(path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 5.8), layout="constrained")
    top, bottom = figure.subplots(2, height_ratios=[len(MATRIX_ROWS), len(IEEE_ROWS)])
    draw_panel(top, "matrix-1 on an H200", matrix_speeds(), ("#c2410c", "#a8a29e"))
    draw_panel(bottom, "ieee-1, over eager fp32", ieee_speeds(), ("#1d4e89", "#7fb2dd"))
    bottom.set_xlabel("Our speed over stock PyTorch's (right of the line is faster)")
    with rc_context({"svg.hashsalt": "spectralmc", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(CHART)
    print(tables())
