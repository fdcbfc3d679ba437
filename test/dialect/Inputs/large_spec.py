"""Prints a spec of a given shape and size, to meet the compiler's limits."""

import sys


def nested_calls(depth: int, calls_each: int) -> str:
    print("optim.func @level1(%x) { optim.yield %x }")
    for level in range(2, depth + 1):
        body = " + ".join([f"@level{level - 1}(%x)"] * calls_each)
        print(f"optim.func @level{level}(%x) {{ optim.yield {body} }}")
    return f"@level{depth}(%g)"


def looped(size: int, body: str) -> str:
    print(f"optim.func @body(%x, %g) {{ optim.yield {body} }}")
    return f"repeat({size}, @body(%g, %p))"


SHAPES = {
    "reductions": lambda size: looped(size, "%x + sum(%x over tensor)"),
    "products": lambda size: looped(size, "matmul(matmul(%x, transpose(%g)), %g)"),
    "roots": lambda size: looped(size, "sqrt(" * 25 + "%x + %g" + ")" * 25),
    "parentheses": lambda size: "(" * size + "%g" + ")" * size,
    "sums": lambda size: "%g" + " + %g" * size,
    "calls": lambda size: nested_calls(size, 1),
    "doublings": lambda size: nested_calls(size, 2),
}


def with_states(count: int) -> str:
    states = "".join(f'%s{i} = optim.state "s{i}" : element\n' for i in range(count))
    return states + "optim.update %p = %g" + "".join(f", %s{i} = %g" for i in range(count))


if __name__ == "__main__":
    shape, size = sys.argv[1], int(sys.argv[2])
    body = with_states(size) if shape == "states" else f"optim.update %p = {SHAPES[shape](size)}"
    print(f"optim.rule @r(%p: param, %g: grad) {{ {body} }}")
