"""The `fusestep` command, which is a native program inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    program = Path(__file__).parent / "bin" / "fusestep"
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, (program, *sys.argv[1:]))
    except OSError as error:
        sys.exit(f"fusestep: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
