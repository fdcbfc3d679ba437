"""The `fusestep` command, which is a native program inside the package."""

import ast
import os
import re
import signal
import sys
import types
from pathlib import Path
from typing import NoReturn

from fusestep._errors import SpecError, suggest


def _trace(path: Path, name: str | None) -> str:
    """The spec of a script's rule. The script runs no further than that, so it does not train."""
    tree = ast.parse(path.read_bytes(), path)
    ends = {
        each.name: end
        for end, each in enumerate(tree.body, start=1)
        if isinstance(each, ast.FunctionDef)
        and any(ast.unparse(above).split(".")[-1] == "rule" for above in each.decorator_list)
    }
    if name is None and len(ends) != 1:
        found = f"{', '.join(ends)}; name one, as in {path}:NAME" if ends else "none"
        raise SpecError(f"expected one @fusestep.rule in '{path}', found {found}")
    name = name or next(iter(ends))
    if name not in ends:
        raise SpecError(f"'{path}' has no @fusestep.rule '{name}'{suggest(name, ends)}")
    del tree.body[ends[name] :]
    script = sys.modules["__rule__"] = types.ModuleType("__rule__")
    script.__file__ = str(path)
    sys.argv = [str(path)]
    sys.path.insert(0, str(path.resolve().parent))
    exec(compile(tree, path, "exec"), vars(script))
    return str(getattr(script, name)._spec.source)


def _resolve(arguments: list[str]) -> list[str]:
    """Puts a spec in place of FILE.py or FILE.py:NAME."""
    for index, argument in enumerate(arguments):
        found = re.fullmatch(r"([^-].*\.py)(?::(\w+))?", argument)
        if found and arguments[index - 1] != "-o":
            # An argument's length is limited, and a file in memory outlives `exec`.
            file = os.memfd_create("spec", flags=0)
            with open(file, "wb", closefd=False) as stream:
                stream.write(os.fsencode(_trace(Path(found[1]), found[2])))
            return [*arguments[:index], f"/dev/fd/{file}", *arguments[index + 1 :]]
    return arguments


def main() -> NoReturn:
    program = Path(__file__).parent / "bin" / "fusestep"
    try:
        arguments = _resolve(sys.argv[1:])
    except (OSError, SpecError) as error:
        sys.exit(str(error) if ": error: " in str(error) else f"fusestep: {error}")
    sys.stdout.flush()
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, (program, *arguments))
    except OSError as error:
        sys.exit(f"fusestep: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
