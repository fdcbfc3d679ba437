"""Prints a spec of a given shape and size, to meet the compiler's limits."""

import sys


def nested_calls(depth: int, calls_each: int) -> str:
    print("optim.func @level1(%x) { optim.yield %x }")
    for level in range(2, depth + 1):
        body = " + ".join([f"@level{level - 1}(%x)"] * calls_each)
        print(f"optim.func @level{level}(%x) {{ optim.yield {body} }}")
    return f"@level{depth}(%g)"


SHAPES = {
    "parentheses": lambda size: "(" * size + "%g" + ")" * size,
    "sums": lambda size: "%g" + " + %g" * size,
    "calls": lambda size: nested_calls(size, 1),
    "doublings": lambda size: nested_calls(size, 2),
}

if __name__ == "__main__":
    value = SHAPES[sys.argv[1]](int(sys.argv[2]))
    print(f"optim.rule @r(%p: param, %g: grad) {{ optim.update %p = {value} }}")
