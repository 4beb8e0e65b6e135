"""Prints a CPU routine as LLVM IR: `void routine(ptr arguments, ptr frame)`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.loops import Cases, CountedLoop, Let, Peak, Prefetch, Routine, Statement, Stores
from fusefft.ir.memory import Write
from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Double, Real
from fusefft.model.peak import DOUBLE_KEY
from fusefft.render.llvm_accesses import AccessBuilder
from fusefft.render.llvm_builder import Argument, literal, mangled, typed
from fusefft.render.llvm_expressions import ALL_LANES
from fusefft.render.llvm_order import InstructionOrder

_PREFETCH = ("0", "2", "1"), ("0", "3", "1")  # to read, into the outer caches or the first, as data
ENTRY = "routine"

# Without a frame pointer LLVM cannot align the stack, and spilled vectors straddle cache lines.
_ATTRIBUTES = 'nounwind "frame-pointer"="all"'


@dataclass(frozen=True)
class Rendered:
    source: str
    arguments: tuple[Argument, ...]


def render(routine: Routine) -> Rendered:
    printer = _Printer(routine)
    printer.body(routine.body)
    printer.report_peak()
    bits = 8 * routine.lanes * routine.precision.size
    effort = "noinline optnone " if routine.is_trivial else ""
    lines = [
        f"define void @{ENTRY}(ptr %arguments, ptr %frame) #0 {{",
        *printer.lines,
        "ret void",
        "}",
        *printer.declarations,
        f'attributes #0 = {{ {effort}{_ATTRIBUTES} "min-legal-vector-width"="{bits}" }}\n',
    ]
    return Rendered("\n".join(lines), tuple(printer.arguments))


class _Printer(AccessBuilder):
    _peak: tuple[Peak, str] | None = None

    def body(self, statements: Sequence[Statement], results: Sequence[Real] = ()) -> list[str]:
        """Write the statements, and return the vectors of `results` as they are afterwards."""
        roots: list[Expr] = [*results]
        for statement in statements:
            if isinstance(statement, Stores):
                for write, guard in statement.writes:
                    roots += write.value, write.position, guard
            elif isinstance(statement, Peak):
                roots += statement.value, statement.guard
            elif isinstance(statement, CountedLoop):
                self.declare_varying(each.variable for each in statement.carried)
                roots += (each.initial for each in statement.carried)
        nodes = list(walk(roots))
        for node in nodes:  # arguments first, or a long callback would exhaust the stack
            self.stride(node)
        loads = [node for node in nodes if node.op == "load"]
        self.plan_loads(loads)
        outer = self.order, self.pending_loads
        self.order = InstructionOrder(roots, nodes, self.fuses)
        self.pending_loads = [node for node in loads if not node.data[0].table]
        for statement in statements:
            self._statement(statement)
        self.compute(results)
        self.order, self.pending_loads = outer
        return [self.value(result, ALL_LANES) for result in results]

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Stores(writes):
                by_guard: dict[Bool, list[Write]] = defaultdict(list)
                for write, guard in writes:
                    by_guard[guard].append(write)
                for guard, guarded in by_guard.items():
                    self.store(guarded, guard)
            case Let(variable, number):
                self.remember((variable, 0), self.value(number))
            case CountedLoop():
                self._loop(statement)
            case Cases():
                self._cases(statement, 0)
            case Peak(_, value, guard):
                self.compute([value, guard])
                self._raise_peak(statement)
            case Prefetch(buffer, position, is_near):
                hints = [("i32", hint) for hint in _PREFETCH[is_near]]
                operands = [("ptr", self.pointer(buffer, position)), *hints]
                self.lines.append(self.calling("void", "llvm.prefetch.p0", operands))

    def _loop(self, loop: CountedLoop) -> None:
        count, carried = self.value(loop.count), loop.carried
        before, head, tail, after = (self.label() for _ in range(4))
        initial = [self.value(each.initial, ALL_LANES) for each in carried]
        with self.scope() as lines:
            counter, following, goes_on = self.name(), self.name(), self.name()
            self.remember((loop.counter, 0), counter)
            current = [self.remember((each.variable, ALL_LANES), self.name()) for each in carried]
            final = self.body(loop.body, [each.following for each in carried])
        self.lines.extend((f"br label %{before}", f"{before}:", f"br label %{head}", f"{head}:"))
        kinds = ["i64", *(typed(self.element(each.variable), self.lanes) for each in carried)]
        for name, kind, first, later in zip(
            [counter, *current], kinds, ["0", *initial], [following, *final], strict=True
        ):
            self.lines.append(f"{name} = phi {kind} [{first}, %{before}], [{later}, %{tail}]")
        self.lines.extend((*lines, f"br label %{tail}", f"{tail}:"))
        self.lines.append(f"{following} = add nuw nsw i64 {counter}, 1")
        self.lines.append(f"{goes_on} = icmp ne i64 {following}, {count}")
        self.lines.extend((f"br i1 {goes_on}, label %{head}, label %{after}", f"{after}:"))
        for each, kind, value in zip(carried, kinds[1:], final, strict=True):
            past = self.here(f"phi {kind} [{value}, %{tail}]")
            self.remember((each.variable, ALL_LANES), past)

    def _cases(self, statement: Cases, first: int) -> None:
        if first == len(statement.cases):
            was_cold, self.is_cold = self.is_cold, True
            self.body(statement.otherwise)
            self.is_cold = was_cold
            return
        variable, body = statement.cases[first]
        value = self.value(statement.value)
        excess = self.binary("sub", "i64", value, self.number(variable.low))
        room = self.number(variable.high - variable.low)
        admits = self.binary("icmp ule", "i64", excess, room)
        with self.scope() as then:
            self.remember((variable, 0), value)
            self.body(body)
        with self.scope() as otherwise:
            self._cases(statement, first + 1)
        self.branch(admits, then, otherwise)

    def _raise_peak(self, peak: Peak) -> None:
        lanes, bits = self.lanes, 8 * (peak.value.precision or self.precision).size
        keys = typed("i32", lanes)
        if self._peak is None:
            self._peak = peak, self.pure(f"alloca {keys}, align 16")
            self.at_entry(f"store {keys} zeroinitializer, ptr {self._peak[1]}, align 16")
        words = typed(f"i{bits}", lanes)
        reals = typed(self.element(peak.value), lanes)
        key = self.cast("bitcast", reals, self.value(peak.value, ALL_LANES), words)
        if bits == 64:
            key = self.binary("lshr", words, key, literal("i64", lanes, 32))
            key = self.cast("trunc", words, key, keys)
        key = self.binary("and", keys, key, literal("i32", lanes, 0x7FFF_FFFF))
        infinity = literal("i32", lanes, 0x7FF0_0000 if bits == 64 else 0x7F80_0000)
        counts = self.binary("icmp slt", keys, key, infinity)
        if peak.guard is not TRUE:
            guard = self.value(peak.guard, ALL_LANES)
            counts = self.binary("and", typed("i1", lanes), counts, guard)
        key = self.select("i32", lanes, counts, key, "zeroinitializer")
        so_far = self.here(f"load {keys}, ptr {self._peak[1]}, align 16")
        largest = self.intrinsic("smax", "i32", lanes, so_far, key)
        self.lines.append(f"store {keys} {largest}, ptr {self._peak[1]}, align 16")

    def report_peak(self) -> None:
        if self._peak is None:
            return
        peak, so_far = self._peak
        keys, word = typed("i32", self.lanes), self.base(peak.buffer)
        function = f"llvm.vector.reduce.smax.{mangled('i32', self.lanes)}"
        vector = self.here(f"load {keys}, ptr {so_far}, align 16")
        largest = self.here(self.calling("i32", function, [(keys, vector)]))
        if isinstance(peak.value, Double):
            largest = self.binary("or", "i32", largest, str(-DOUBLE_KEY))
        reported = self.here(f"load atomic i32, ptr {word} monotonic, align 4")
        with self.scope() as raising:  # seldom, or the threads would fight over the word
            self.here(f"atomicrmw umax ptr {word}, i32 {largest} monotonic")
        self.branch(self.binary("icmp ugt", "i32", largest, reported), raising)
