"""Draws the README's chart: `python -m bench.chart results.json docs/speed.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROWS = {
    "adamw": "AdamW, against torch's fused",
    "adamw-bf16": "AdamW in bf16, against torch's fused",
    "cpuadam": "CPUAdam, against DeepSpeed",
    "muon": "Muon, against torch",
    "adafactor": "Adafactor, against torch",
    "adamw8bit-torchao": "8-bit AdamW, against torchao",
    "ademamix": "AdEMAMix, against bitsandbytes",
    "adamw8bit": "8-bit AdamW, against bitsandbytes",
    "ademamix8bit": "8-bit AdEMAMix, against bitsandbytes",
}
TICKS = (1, 2, 5, 10, 20, 50, 100)


def draw(results: Path, picture: Path) -> None:
    rows = json.loads(results.read_text())["rows"]
    bars = sorted((row["ratio"], ROWS[row["name"]]) for row in rows if row["name"] in ROWS)
    ratios, labels = zip(*bars, strict=True)
    # Text stays text, and the same results give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fusestep"})
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    drawn = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#2a6fb0")
    axes.bar_label(drawn, [f"{ratio:.3g}x" for ratio in ratios], padding=3)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
    axes.set_xlim(min(1, *ratios), 1.5 * max(ratios))
    axes.minorticks_off()
    axes.set_xlabel("Speed of a step on GPT-2 small, relative to the peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:3]))
