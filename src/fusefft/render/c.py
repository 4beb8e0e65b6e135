"""A kernel as CUDA, HIP or OpenCL C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.ir import statements as ir
from fusefft.ir.integer import Int
from fusefft.ir.memory import ConstantTable, Space
from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Double
from fusefft.ir.scalar import Scalar
from fusefft.render.c_conversions import CONVERSIONS
from fusefft.render.c_expressions import TABLES, ExpressionPrinter, name_of, type_of
from fusefft.render.dialects import DIALECTS, HELPER_CALLS, SAFE_DIALECTS, Dialect

_TABLE_ALIGNMENT = 128


@dataclass(frozen=True)
class Source:
    """Text, and what to pass to it.

    Attributes:
        signature: A letter for each of `arguments`: see runtime.device.Entry.
        tables: Each with the byte, of `table_bytes`, at which it starts in the argument TABLES.
        starts_early: As in an Entry.
    """

    text: str
    arguments: tuple[str, ...]
    signature: str
    tables: tuple[tuple[ConstantTable, int], ...]
    table_bytes: int
    starts_early: bool


def render(kernel: ir.Kernel, dialect_name: str, safe: bool = False) -> Source:
    dialect = (SAFE_DIALECTS if safe else DIALECTS)[dialect_name]
    statements = list(ir.flattened(kernel.body))
    nodes = list(walk(root for statement in statements for root in statement.expressions()))
    written = [w.buffer for s in statements if isinstance(s, ir.Store) for w in s.writes]
    written += [s.buffer for s in statements if isinstance(s, ir.Atomic)]
    buffers = list(dict.fromkeys([n.data[0] for n in nodes if n.op == "load"] + written))

    tables, starts, table_bytes = [], {}, 0
    for buffer in buffers:
        if buffer.table is not None:
            tables.append((buffer.table, table_bytes))
            starts[buffer] = table_bytes // buffer.scalar.size
            table_bytes += (
                buffer.table.count * (2 if buffer.scalar.is_float else 1) * buffer.scalar.size
            )
            table_bytes += -table_bytes % _TABLE_ALIGNMENT

    printer = ExpressionPrinter(dialect, kernel.precision, nodes, starts, kernel.fp64)
    pointers = {b.name: b.scalar for b in buffers if b.space is Space.GLOBAL and b.table is None}
    pointers.update({TABLES: kernel.precision} if tables else {})
    read_only = {TABLES, *(buffer.name for buffer in buffers if buffer.is_read_only)}
    declared = _pointers(printer, dict(sorted(pointers.items())), read_only)
    defined = {getattr(statement, "variable", None) for statement in statements}
    free = {name_of(n): n for n in nodes if n.op == "var" and n not in defined}
    declared += _variables(printer, dict(sorted(free.items())))
    if kernel.shared_bytes:
        printer.emit(dialect.shared_memory.format(nbytes=kernel.shared_bytes))
    # A compiler may move the loads of read-only arrays, and those with a hint, above the wait.
    movable = [b for b in buffers if b.table is None and (b.is_read_only or b.cache)]
    if starts_early := bool(dialect.await_launches) and not movable:
        printer.emit(dialect.await_launches)
    _statements(printer, kernel.body)

    cluster = dialect.cluster_attribute.format(kernel.cluster) if kernel.cluster > 1 else ""
    head = dialect.head.format(
        name=kernel.name, threads=kernel.threads, blocks=kernel.blocks, cluster=cluster
    )
    parameters = ",\n    ".join(text for _, _, text in declared)
    function = "\n".join([f"{head}(\n    {parameters}) {{", *printer.lines, "}\n"])
    return Source(
        dialect.prelude + _preamble(dialect, kernel.precision, nodes, printer.helpers) + function,
        tuple(name for name, _, _ in declared),
        "".join(letter for _, letter, _ in declared),
        tuple(tables),
        table_bytes,
        starts_early,
    )


def _pointers(
    printer: ExpressionPrinter, pointers: dict[str, Scalar], read_only: set[str]
) -> list[tuple[str, str, str]]:
    """The name, signature letter and declaration of each."""
    dialect, declared = printer.dialect, []
    for name, scalar in pointers.items():
        # Sources, targets and scratch may overlap each other; nothing overlaps these.
        is_constant = name in read_only
        fields = {
            "name": name,
            "type": f"{dialect.global_space}{'const ' * is_constant}{printer.stored_type(scalar)}",
            "restrict": dialect.restrict * is_constant,
        }
        declared.append((name, "P", dialect.pointer_argument.format(**fields)))
        if dialect.pointer_setup:
            printer.emit(dialect.pointer_setup.format(**fields))
    return declared


def _variables(printer: ExpressionPrinter, free: dict[str, Expr]) -> list[tuple[str, str, str]]:
    declared = []
    for name, node in free.items():
        if name == ir.RANK:
            printer.emit(f"{type_of(node)} {name} = {printer.call('cluster_rank')};")
        elif name in printer.dialect.builtins:
            printer.emit(f"{type_of(node)} {name} = {printer.dialect.builtins[name]};")
        elif isinstance(node, Int):
            printer.emit(f"{type_of(node)} {name} = {name}_argument;")
            declared.append((name, "q", f"wide {name}_argument"))
        elif name in printer.double_variables:
            declared.append((name, "d", f"double {name}"))
        else:
            letter = "f" if printer.precision is Scalar.FLOAT32 else "d"
            declared.append((name, letter, f"real {name}"))
    return declared


def _preamble(dialect: Dialect, precision: Scalar, nodes: list[Expr], called: set[str]) -> str:
    """Types, and the helpers that are called, each after those that it calls."""
    helpers = ""
    for name, text in reversed([*dialect.helpers.items(), *CONVERSIONS.items()]):
        if name in called:
            called = called.union(HELPER_CALLS.get(name, ()))
            helpers = f"{dialect.function}{text}\n{helpers}"
    types = f"typedef {dialect.scalar(precision)} real;\ntypedef {dialect.long} wide;\n"
    has_double = precision is Scalar.FLOAT64 or any(isinstance(node, Double) for node in nodes)
    needs_extension = has_double and dialect.double_precision
    return (f"{dialect.double_precision}\n" if needs_extension else "") + types + helpers


def _statements(printer: ExpressionPrinter, body: Sequence[ir.Statement]) -> None:
    dialect, value, emit = printer.dialect, printer.value, printer.emit
    for statement in body:
        match statement:
            case ir.Evaluate(values):
                for each in values:
                    value(each)
            case ir.Store(writes):
                printer.store(writes)
            case ir.If(condition, inner):
                with printer.scope(f"if ({value(condition)})"):
                    _statements(printer, inner)
            case ir.Loop(variable, start, stop, step, inner):
                name = name_of(variable)
                first = f"{type_of(variable)} {name} = {value(start)}"
                with printer.scope(
                    f"for ({first}; {name} < {value(stop)}; {name} += {value(step)})"
                ):
                    _statements(printer, inner)
            case ir.Barrier(kind):
                emit(dialect.barriers[kind])
            case ir.Declare(declared, initial):
                emit(f"{type_of(declared)} {name_of(declared)} = {value(initial)};")
            case ir.Accumulate(maximum, term):
                name, fmax = name_of(maximum), printer.function("fmax", maximum)
                emit(f"{name} = {fmax}({name}, {value(term)});")
            case ir.AddTo(total, term):
                emit(f"{name_of(total)} += {value(term)};")
            case ir.Shuffle(other, own, mask):
                shuffled = dialect.shuffle.format(value(own), mask)
                emit(f"{type_of(other)} {name_of(other)} = {shuffled};")
            case ir.Prefetch(buffer, position):
                emit(printer.call("prefetch_line", printer.pointer(buffer, position)) + ";")
            case ir.AtomicMax(buffer, position, size):
                key = printer.key(size)
                emit(dialect.atomic_max.format(printer.pointer(buffer, position), key))
            case ir.CountDone(buffer, position):
                emit(printer.call("count_done", printer.pointer(buffer, position)) + ";")
            case ir.AwaitCount(buffer, position, count):
                emit(printer.call("await_count", printer.pointer(buffer, position), count) + ";")
            case _:
                raise NotImplementedError(statement)
