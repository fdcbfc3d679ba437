"""Small specs that try to break products, transposes and loops, against plain tensor code.

Every input is a small integer. Products are then exact in any order, so results must be equal.
"""

import re

import pytest
import torch

import fusestep
from support.checks import assert_identical, reduction_error
from support.matrices import with_spectrum
from support.tensors import DEVICE, exact, parameter

SHAPES = [(7, 33), (33, 7), (9, 9), (1, 40), (40, 1), (5,), (), (3, 2, 17), (7, 33), (40, 1700)]

# The states that a spec may update, by their rows and columns. 0 is the weight's own length.
STATES = {"m": (0, 0), "n": (0, 0), "tall": (0, 3), "wide": (3, 0), "core": (3, 3)}

PRELUDE = """
optim.func @cube(%x, %y) { optim.yield %x - matmul(matmul(%y, transpose(%y)), %x) }
optim.func @twice(%x, %y) { optim.yield repeat(2, @add(%x, %y)) }
optim.func @add(%x, %y) { optim.yield %x + %y }
optim.func @turn(%x) { optim.yield transpose(%x) }
"""


def repeat(count, function, value, *others):
    for _ in range(count):
        value = function(value, *others)
    return value


def matmul(a, b):
    assert (a.abs() @ b.abs()).max() <= 2**24, "this product may not be exact in f32"
    return a @ b


FUNCTIONS = {
    "matmul": matmul,
    "transpose": lambda x: x.mT,
    "bf16": lambda x: x.bfloat16().double(),
    "select": lambda condition, a, b: torch.where(torch.as_tensor(condition), a, b),
    "abs": abs,
    "total": lambda x, axes: x.sum(axes, keepdim=True),
    "repeat": repeat,
    "cube": lambda x, y: x - matmul(matmul(y, y.mT), x),
    "twice": lambda x, y: x + 2 * y,
    "turn": lambda x: x.mT,
    "row": -1,
    "column": -2,
    "matrix": (-2, -1),
    "tensor": (0, 1, 2),
}


def evaluate(formula, values):
    """A formula of the dialect is nearly one of Python."""
    formula = re.sub(r"repeat\((\d+), @(\w+)\((.*?)\)\)", r"repeat(\1, \2, \3)", formula)
    formula = formula.replace("sum(", "total(").replace(" over ", ", ").replace("%", "")
    return eval(formula, FUNCTIONS | values)


def split(program):
    """The formulas by name: first those with a name of their own, then the updates."""
    formulas = dict(re.findall(r"%(\w+) = (.*?)(?:;|$)", " ".join(program.split())))
    updates = {name: formulas.pop(name) for name in ["p", *STATES] if name in formulas}
    return formulas, updates


@pytest.fixture
def load(tmp_path):
    """Makes a class of a program, in which a state without an update keeps its value."""

    def load(program):
        formulas, updates = split(program)
        states = {
            name: shape for name, shape in STATES.items() if re.search(rf"%{name}\b", program)
        }
        updates = {name: f"%{name}" for name in ["p", *states]} | updates
        lines = [
            *(f"%k{length} = optim.let {length}" for length in (0, 3)),
            *(
                f'%{name} = optim.state "{name}" : element, shape(%k{rows}, %k{columns})'
                for name, (rows, columns) in states.items()
            ),
            *(f"%{name} = optim.let {formula}" for name, formula in formulas.items()),
            "optim.update " + ", ".join(f"%{name} = {text}" for name, text in updates.items()),
        ]
        path = tmp_path / "probe.mlir"
        body = "\n".join(lines)
        path.write_text(f"{PRELUDE}optim.rule @probe(%p: param, %g: grad, %t: step) {{\n{body}\n}}")
        return fusestep.load(path)

    return load


def as_matrices(tensor):
    tensor = torch.atleast_2d(exact(tensor))
    return tensor.reshape(-1, *tensor.shape[-2:])


def check(optimizer, program, steps=3):
    """Each step starts from fresh integers, in the weights and the state as well."""
    formulas, updates = split(program)
    params, generator = optimizer.param_groups[0]["params"], torch.Generator().manual_seed(0)
    for param in params:
        param.grad = torch.zeros_like(param)
    optimizer.step()
    for t in range(2, 2 + steps):
        wanted = []
        for param in params:
            held = {name: v for name, v in optimizer.state[param].items() if name in STATES}
            held |= {"p": param.data, "g": param.grad}
            for tensor in held.values():
                tensor.copy_(torch.randint(-2, 3, tensor.shape, generator=generator))
            before = {name: as_matrices(tensor) for name, tensor in held.items()}
            values = before | {"t": t}
            for name, formula in formulas.items():
                values[name] = evaluate(formula, values)
            after = before | {name: evaluate(text, values) for name, text in updates.items()}
            wanted += [(name, tensor, after[name]) for name, tensor in held.items()]
        optimizer.step()
        for name, tensor, want in wanted:
            assert want.abs().max() <= 2**24
            want = want.to(tensor.dtype).double()
            assert torch.equal(as_matrices(tensor), want), f"{name} of {tensor.shape} at step {t}"


PROGRAMS = {
    "every transposition": """
        %wide = matmul(transpose(%tall), %g); %tall = matmul(%g, transpose(%wide));
        %core = matmul(transpose(%core), transpose(matmul(%wide, transpose(%wide))));
        %p = transpose(matmul(transpose(%wide), transpose(%tall)))""",
    "the weight as a factor and the addend": "%p = %p - matmul(matmul(%p, transpose(%g)), %p)",
    "old state as a factor and the addend": """
        %core = %core + matmul(%core, %core); %wide = 2 * %wide - matmul(%core, %wide);
        %p = %p + matmul(%tall, %wide)""",
    "an old addend that is read afterwards": """
        %new = %m + matmul(%tall, %wide); %m = %new; %p = %p + %m * sum(%new over row)""",
    "two states that trade places": """
        %m = %n + matmul(%tall, %wide); %n = %m - matmul(%tall, matmul(%core, %wide))""",
    "the old weight in a state": "%p = 3 * %p - 2 * matmul(%tall, %wide); %m = %p",
    "the gradient as the addend": "%p = %g - matmul(%tall, %wide); %m = matmul(%tall, %wide) - %g",
    "a result used twice": """
        %x = matmul(%tall, %wide); %y = %m + %x; %m = %y; %n = %y; %p = %x * %x + %y""",
    "a result and nothing else": "%p = matmul(%tall, %wide)",
    "two products in a sum": """
        %x = matmul(%tall, %wide); %p = %t * %x - 2 * matmul(matmul(%tall, %core), %wide)""",
    "a scale of zero": "%p = (%t - 2) * %p + (%t - 3) * matmul(%tall, %wide)",
    "scales that are not one number": """
        %m = sum(%g over matrix) * %m + sum(%p over row) * matmul(%tall, %wide);
        %p = sum(%g over tensor) * matmul(%tall, matmul(%core, %wide)) + sum(%g over column)""",
    "a reduction between two products": """
        %x = matmul(%tall, %wide); %wide = matmul(transpose(%tall), %x - sum(%x over column));
        %p = %p + sum(%x over tensor)""",
    "products that only look symmetric": """
        %a = matmul(%g, transpose(%g)); %b = matmul(%tall, transpose(%tall));
        %c = matmul(%g, transpose(%m)); %tall = matmul(matmul(%a, %b) + %c, %tall)""",
    "a symmetric product and an addend that is not": """
        %core = %core + matmul(%wide, transpose(%wide));
        %a = matmul(transpose(%tall), %tall); %wide = matmul(matmul(%a, %a * %a) + %a, %wide)""",
    "products on some steps": """
        %x = matmul(%tall, %wide); %p = select(%t == 3, %p + %x, %p);
        %m = select(%t == 2, %g, %m - %x); %core = select(%t > 2, matmul(%core, %core), %core)""",
    "a skipped product inside another": """
        %x = select(%t == 3, matmul(%core, matmul(%core, %wide)), %wide);
        %p = select(%t > 2, matmul(%tall, %x), %g)""",
    "a choice for each element": "%p = select(%g > 0, matmul(%tall, %wide), %p)",
    "bf16": """
        %x = bf16(301 * %wide); %y = bf16(matmul(bf16(%core), %x) + 3 * %x); %wide = %y + %x;
        %p = bf16(matmul(bf16(%tall), %y) + %g * 77); %m = matmul(257 * %tall, %x)""",
    "loops": """
        %wide = repeat(0, @cube(%wide, %core)) + repeat(3, @cube(%wide, %core));
        %p = repeat(3, @twice(%p, %g)) + repeat(4, @turn(%m))""",
}


def blank(shapes, dtype=torch.float32):
    return [parameter(torch.zeros(shape), dtype) for shape in shapes]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(load, name):
    check(load(PROGRAMS[name])(blank(SHAPES)), PROGRAMS[name])


# Whole numbers of 16 bytes, as a GPU's stack needs, with one shape that is not.
ALIKE = [(4, 8), (8, 4), (4, 8), (2, 4, 8), (3, 5), (4, 8), (2, 4, 8), (3, 5), (8, 4), (4, 8)]
GRAM = "%x = %g + %m; %a = matmul(%x, transpose(%x)); %p = %p + abs({} * matmul(%a, %x) + 2 * %x)"


@pytest.mark.standin
@pytest.mark.parametrize("factor", ["3", "%t", "sum(%g over tensor)"])
def test_tensors_of_one_shape(load, factor):
    check(load(GRAM.format(factor))(blank(ALIKE)), GRAM.format(factor))


@pytest.mark.standin
def test_tensors_of_one_shape_keep_their_own_step_counts(load):
    params = blank([(4, 8)] * 3)
    optimizer = load("%x = %g + 1; %p = abs(%t * matmul(matmul(%x, transpose(%x)), %x))")(params)
    for count in (1, 2, 3):
        params[count - 1].grad = torch.zeros_like(params[0])
        optimizer.step()
    assert [param.unique().tolist() for param in params] == [[96], [64], [32]]


IN_PLACE = (
    "%p = 2 * %p - matmul(%tall, matmul(transpose(%tall), %g)); %m = %m + matmul(%tall, %wide)"
)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_buffers_of_other_types_than_the_products(load, dtype):
    check(load(IN_PLACE)(blank(SHAPES, dtype), state_format="bf16"), IN_PLACE)


@pytest.mark.standin
def test_strided_weights_and_gradients(load):
    whole = torch.zeros(7, 66, device=DEVICE)
    params = blank([(7, 33), (7, 33), (17, 2, 3)])
    params[0].data, params[1].data = params[0].data.T, whole[:, ::2]
    params[2].data = params[2].data.permute(2, 0, 1)
    check(load(IN_PLACE)(params), IN_PLACE)
    assert not whole[:, 1::2].any()


def test_a_gradient_that_is_the_weight(load):
    program = "%p = %p - matmul(matmul(%g, transpose(%g)), %g)"
    start = torch.arange(35.0).reshape(5, 7) % 4
    param = parameter(start)
    param.grad = param.detach()
    load(program)([param]).step()
    assert_identical(param.detach().cpu(), start - start @ start.T @ start)


@pytest.mark.standin
def test_leading_vectors_of_each_matrix_in_a_stack(load):
    program = """
        %tall = leading(%g, %tall); %wide = transpose(leading(transpose(%g), transpose(%wide)))"""
    optimizer = load(program)(blank([(3, 9, 20)]))
    (param,) = optimizer.param_groups[0]["params"]
    values = [8.0, 4.0, 2.0, 1.0]
    param.grad = torch.stack([with_spectrum((9, 20), values, 2 * seed) for seed in range(3)])
    grad = exact(param.grad)
    optimizer.step()
    state = optimizer.state[param]
    core = exact(state["tall"]).mT @ grad @ exact(state["wide"]).mT
    error = core.abs() - torch.tensor(values[:3]).diag()
    assert error.abs().max() <= values[0] * reduction_error(9 * 20)

    before = state["tall"].clone()
    param.grad = param.grad.flip(0)
    param.grad[0, 1, 2] = torch.nan
    optimizer.step()
    assert_identical(state["tall"], before[[0, 1, 0]])


@pytest.mark.parametrize("shape", [(2, 9), (9, 2)], ids=str)
def test_more_vectors_than_a_matrix_has(load, shape):
    (param,) = blank([shape])
    param.grad = torch.ones_like(param)
    optimizer = load("%tall = leading(%g, %tall); %p = %p + 1")([param])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"parameter 0 of group 0.*singular vectors"):
            optimizer.step()
    assert not param.any()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("%p = matmul(%p, %g)", r"cannot multiply the shapes \(rows, columns\) and \(rows, col"),
        ("%p = %p + %tall", r"cannot combine the shapes \(rows, columns\) and \(rows, 3\)"),
        ("%p = transpose(%g)", r"expected a value of the shape \(rows, columns\).*\(columns, rows"),
        ("%tall = %wide", r"expected a value of the shape \(rows, 3\).*\(3, columns\)"),
        ("%p = matmul(%t, %g)", "expected matrices for 'matmul'"),
        ("%wide = leading(%g, %wide)", r"singular vectors .* cannot have the shape \(3, columns\)"),
        ("%p = %p * sum(%tall over matrix)", r"cannot reduce a value of the shape \(rows, 3\)"),
        ("%p = repeat(%t, @turn(%p))", "count may depend only on options and traits"),
        ("%p = repeat(1001, @turn(%p))", "from 0 to 1000, found 1001"),
        ("%p = repeat(2, %p)", r"expected 'repeat\(count, @function"),
    ],
)
def test_a_mistake_is_placed_and_explained(load, program, message):
    with pytest.raises(fusestep.SpecError, match=rf"probe\.mlir:\d+:\d+: .*{message}"):
        load(program)(blank([(4, 4)]))
