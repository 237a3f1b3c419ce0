"""Has ``torch.compile`` write a CPU graph's code, for a step that runs without Inductor.

Inductor writes C++ loops, and one Python function that allocates buffers and calls the loops and the library. It would
start the C++ compiler once for each loop. Here they become one library, and the function is kept as text.
"""

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from cellnet import _torch_private
from cellnet.compiler._backends import torch_compile
from cellnet.compiler._backends.cpu import parallel_errors, runner
from cellnet.compiler._backends.protocol import Unsuited

_OPTIONS = {
    "alignment_asserts": False,
    # In the program's order, a label is checked before any update, and an activation is freed soon after its last use.
    "reorder_for_locality": False,
    "reorder_for_peak_memory": False,
    # Its caches would hand back code that has been built without us.
    "fx_graph_cache": False,
    # It would build and run a test program for each vector unit that the CPU reports.
    "cpp.vec_isa_ok": True,
}

_LOOP = """
namespace cellnet_{name} {{
{code}
}}
extern "C" __attribute__((visibility("default"))) const char* {name}({parameters}) {{
  try {{
    cellnet_{name}::kernel({arguments});
    return nullptr;
  }} catch (const std::exception& error) {{
    failure = error.what();
    return failure.c_str();
  }}
}}
"""


class Code(NamedTuple):
    """What Inductor wrote for a graph. It can be stored as JSON."""

    #: The names of the graph's inputs, the statements, and an expression for each result.
    inputs: list[str]
    body: list[str]
    results: list[str]
    #: By name: the parameter types and the C++.
    loops: dict[str, tuple[list[str], str]]
    #: The names that stand for the length of the vectors, if that may change.
    lengths: list[str]


def written(module: torch.fx.GraphModule, examples: Sequence[torch.Tensor], any_length: bool = False) -> Code:
    """The code for `module`, which it uses up, and inputs like `examples` that share no memory. Nothing runs."""
    from cellnet.compiler._backends import inductor_fixes

    places = {id(example): place for place, example in enumerate(examples)}
    found: list[tuple[str, list[Any], list[torch.Tensor]]] = []
    assumed: list[bool] = []

    def backend(graph: torch.fx.GraphModule, taken: list[Any]) -> Callable[..., Any]:
        markers = [torch.empty(0) for _ in graph.graph.output_node().args[0]]  # type: ignore[union-attr]
        with inductor_fixes.correct_code() as options:
            code = _torch_private.inductor_code(graph, taken, options | _OPTIONS | torch_compile.check_options())
        found.append((code, [places.get(id(data), -1) if torch.is_tensor(data) else None for data in taken], markers))
        assumed.extend(_torch_private.is_restricted(size) for size in taken if isinstance(size, torch.SymInt))
        return lambda *_: markers

    with _torch_private.keeping_float64_scalars():
        results = torch_compile.first_call(torch_compile.under_dynamo(module, backend, any_length), examples)
    if len(found) > 1 or any(-1 in taken for _, taken, _ in found):
        raise Unsuited("Dynamo gave the graph other inputs than the trace's")
    if any_length and assumed != [False]:
        raise Unsuited("Inductor's code does not work for any length")
    # Dynamo hands on no graph that has no operation.
    code, taken, markers = found[0] if found else ("", [], [])
    tree = ast.parse(code)
    loops = _loops(tree)
    if not (any_length or all(kind.endswith("*") for types, _ in loops.values() for kind in types)):
        raise Unsuited("one of Inductor's loops takes a size that is known only as the graph runs")
    parameters, body, returned = _function(tree) if found else ([], [], [])
    if len(parameters) != len(taken) or len(returned) != len(markers):
        raise Unsuited("Inductor's function has other inputs or outputs than the graph")
    # Dynamo reorders the inputs, drops the unused ones, and passes one that is also an output around its graph.
    names, lengths = [f"input{place}" for place in range(len(examples))], []
    for place, name in zip(taken, parameters, strict=True):
        if place is None:
            lengths.append(name)
        else:
            names[place] = name
    values = dict(zip(map(id, [*examples, *markers]), names + returned, strict=True))
    if not values.keys() >= set(map(id, results)):
        raise Unsuited("Dynamo computes a result outside Inductor's code")
    lines: list[str] = []
    for line in runner.with_results_allocated(body):
        name, _, value = line.partition(" = ")
        (lengths if value in lengths else lines).append(name if value in lengths else line)
    return Code(names, lines, [values[id(result)] for result in results], loops, lengths)


def library_source(loops: dict[str, tuple[list[str], str]]) -> str:
    """The C++ of one library that has all `loops`."""
    includes: dict[str, None] = {}
    parts = ["static thread_local std::string failure;"]
    for name, (types, code) in loops.items():
        includes |= dict.fromkeys(line for line in code.splitlines() if line.startswith("#include"))
        own = parallel_errors.carried_out("\n".join(line for line in code.splitlines() if line not in includes))
        parameters = ", ".join(f"{kind} p{place}" for place, kind in enumerate(types))
        arguments = ", ".join(f"p{place}" for place in range(len(types)))
        parts.append(
            _LOOP.format(
                name=name, code=own.replace('extern "C"', "static"), parameters=parameters, arguments=arguments
            )
        )
    return "\n".join([*includes, *parts])


def _loops(tree: ast.Module) -> dict[str, tuple[list[str], str]]:
    """The parameter types and the C++ of each loop, by its name."""
    loops = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(attr="cpp_pybinding"), [types, code])):
                loops[name] = ast.literal_eval(types), ast.literal_eval(code)
    return loops


def _function(tree: ast.Module) -> tuple[list[str], list[ast.stmt], list[str]]:
    """The parameters, the statements and the results of the function that runs the graph."""
    calls = [node.body for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "call"]
    match calls:
        case [[ast.Assign([ast.Tuple(names)], ast.Name("args")), ast.Expr(), *body, ast.Return(ast.Tuple(results))]]:
            return list(map(ast.unparse, names)), body, list(map(ast.unparse, results))
        case [[*body, ast.Return(ast.Tuple(results))]]:  # The graph takes no input.
            return [], body, list(map(ast.unparse, results))
    raise Unsuited("Inductor's function has a form that cellnet does not know")
