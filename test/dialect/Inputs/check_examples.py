"""Parses and verifies each ```mlir example in the project's documentation."""

import re
import subprocess
import sys
from pathlib import Path

DOCUMENTS = ("dialect/IR/*.td", "docs/**/*.md", "README.md")
EXAMPLE = re.compile(r"^[ \t]*```mlir[ \t]*\n(.*?)^[ \t]*```", re.MULTILINE | re.DOTALL)


def check(document: Path) -> list[bool]:
    text = document.read_text(encoding="utf-8")
    results = []
    for example in EXAMPLE.finditer(text):
        # Blank lines in front make a diagnostic's line number the document's.
        padding = "\n" * text.count("\n", 0, example.start(1))
        run = subprocess.run(
            ["fusestep-opt", "-optim-resolve-imports"],
            input=padding + example[1],
            capture_output=True,
            encoding="utf-8",
        )
        print(run.stderr.replace("<stdin>", str(document)), end="", file=sys.stderr)
        results.append(run.returncode == 0)
    return results


def main() -> int:
    root = Path(sys.argv[1])
    documents = [path for pattern in DOCUMENTS for path in sorted(root.glob(pattern))]
    results = [passed for document in documents for passed in check(document)]
    print(f"{sum(results)} of {len(results)} examples verify")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
