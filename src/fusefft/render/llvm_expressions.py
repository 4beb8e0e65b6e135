"""Writes expressions as LLVM values: a scalar for one lane, or a vector for all of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int, Terms
from fusefft.ir.loops import LANE, Routine, lane_order
from fusefft.ir.node import Expr
from fusefft.ir.real import Real, as_real
from fusefft.ir.scalar import Scalar
from fusefft.render.llvm_builder import Builder, RoutineInput, literal, mangled, typed
from fusefft.render.llvm_functions import call
from fusefft.render.llvm_order import InstructionOrder, fused_parts
from fusefft.render.llvm_storage import cast_real, from_stored, real_literal, stored_type, to_stored

ALL_LANES = -1
"""In place of a lane's number: a vector of them all."""

_INTEGER = {"mul": "mul", "and": "and", "or": "or", "xor": "xor", "shl": "shl", "shr": "ashr"}
_REAL = {"add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv"}
_COMPARISONS = {
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
    "ilt": "icmp slt",
    "ieq": "icmp eq",
    "negative": "icmp slt",
    "zero": "icmp eq",
    "and": "and",
    "or": "or",
}


class ExpressionBuilder(Builder):
    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.order = InstructionOrder([], [], False)
        self.fuses = routine.fuses
        self._strides: dict[Expr, int | None] = {}
        self._numbers: dict[Hashable, str] = {}

    def load(self, node: Expr, lane: int) -> str:
        raise NotImplementedError

    def stride(self, node: Expr) -> int | None:
        """Find how much a value grows from lane to lane; None if that is not a constant."""
        if node not in self._strides:
            strides = [self.stride(arg) for arg in node.args]
            if node.op == "var":
                stride: int | None = int(isinstance(node, Int) and node.data[0] == LANE)
            elif node.op == "sum" and None not in strides:
                stride = sum(s * c for s, c in zip(strides, node.data[0], strict=True) if s)
            else:
                stride = 0 if all(s == 0 for s in strides) else None
            self._strides[node] = stride
        return self._strides[node]

    def declare_varying(self, variables: Iterable[Real]) -> None:
        self._strides.update(dict.fromkeys(variables))

    def element(self, node: Expr) -> str:
        if isinstance(node, Real):
            return stored_type(node.precision or self.precision)
        return "i64" if isinstance(node, Int) else "i1"

    def value(self, node: Expr, lane: int = 0) -> str:
        """Write a node's value at one lane, or at ALL_LANES."""
        if found := self.known.get((node, lane)):
            return found
        is_uniform = self.stride(node) == 0
        if is_uniform and lane:
            scalar = self.value(node)
            result = self.splat(self.element(node), scalar) if lane == ALL_LANES else scalar
        elif not is_uniform and lane != ALL_LANES and not isinstance(node, Int):
            result = self.extract(self.element(node), self.value(node, ALL_LANES), lane)
        elif node.op == "load":
            result = self.load(node, lane)
        elif node.op == "select":
            operands = [self.value(arg, lane) for arg in node.args]
            result = self.select(self.element(node), self.width(lane), *operands)
        elif isinstance(node, Real):
            result = self._real(node, lane)
        elif isinstance(node, Int):
            result = self._integer(node, lane)
        else:
            assert isinstance(node, Bool)
            result = self._truth(node, lane)
        return self.remember((node, lane), result)

    def compute(self, wanted: Iterable[Expr]) -> None:
        """Write the reals that `wanted` needs. Unlike `value`, this does not recurse."""
        for node in self.order.up_to(wanted):
            self.value(node, 0 if self.stride(node) == 0 else ALL_LANES)

    def width(self, lane: int) -> int:
        return self.lanes if lane == ALL_LANES else 1

    def constant(self, owner: object, place: Hashable, value: int, lane: int = 0) -> str:
        """Give one of an owner's numbers. Equal ones stay apart, or code would vary by accident."""
        if (owner, place) not in self._numbers:
            self._numbers[owner, place] = self.number(value)
        number = self._numbers[owner, place]
        return self.splat("i64", number) if lane == ALL_LANES else number

    def products(self, owner: object, terms: Terms, lane: int) -> list[str]:
        """Write some of a sum's terms, outermost first, in an order that no extent affects."""
        kind, products = typed("i64", self.width(lane)), []
        for atom, weight in sorted(terms, key=_rank):
            if lane == 0 and atom.op == "var" and atom.data[0] == LANE:
                continue
            product = self.value(atom, lane)
            if weight != 1 or self.is_trivial:
                factor = self.constant(owner, (atom, weight), weight, lane)
                product = self.binary("mul", kind, product, factor)
            products.append(product)
        return sorted(products, key=self.depth)

    def total(self, addends: list[str], lane: int = 0) -> str:
        kind, total = typed("i64", self.width(lane)), ""
        for addend in addends:
            if addend != "0":
                total = self.binary("add", kind, total, addend) if total else addend
        return total or "0"

    def _sum(self, node: Int, lane: int) -> str:
        shared = [term for term in node.terms if self.stride(term[0]) == 0]
        varying = [term for term in node.terms if self.stride(term[0]) != 0]
        total = self.total([self.constant(node, 0, node.offset), *self.products(node, shared, 0)])
        total = self.splat("i64", total) if lane == ALL_LANES else total
        return self.total([*self.products(node, varying, lane), total], lane)

    def _integer(self, node: Int, lane: int) -> str:
        width = self.width(lane)
        kind = typed("i64", width)
        match node.op:
            case "const":
                return self.number(node.data)
            case "var" if node.data[0] != LANE:
                return self.input(RoutineInput(node.data[0]))
            case "var":
                every = ", ".join(f"i64 {number}" for number in lane_order(node))
                return f"<{every}>" if lane == ALL_LANES else str(lane_order(node)[lane])
            case "sum":
                return self._sum(node, lane)
        operands = [self.value(arg, lane) for arg in node.args]
        match node.op:
            case "div" | "mod":
                operation, number = _by_constant(node.op, node.data)
                constant = self.constant(node, 1, number, lane)
                return self.binary(operation, kind, operands[0], constant)
            case "min" | "max":
                return self.intrinsic(f"s{node.op}", "i64", width, *operands)
            case "floordiv" | "floormod":
                return self._floored(width, *operands)[node.op == "floormod"]
            case "truncate":
                real = self.element(node.args[0])
                function = f"llvm.fptosi.sat.{mangled('i64', width)}.{mangled(real, width)}"
                instruction = self.calling(kind, function, [(typed(real, width), operands[0])])
                return self.pure(instruction, *operands)
        return self.binary(_INTEGER[node.op], kind, *operands)

    def _floored(self, width: int, dividend: str, divisor: str) -> tuple[str, str]:
        """Write quotient and remainder. The divisors 0 and -1 can trap, so they are replaced."""
        kind = typed("i64", width)
        zero, one = literal("i64", width, 0), literal("i64", width, 1)

        def do(operation: str, left: str, right: str) -> str:
            return self.binary(operation, kind, left, right)

        traps = do("icmp ule", do("add", divisor, one), one)
        safe = self.select("i64", width, traps, one, divisor)
        product, rounded = do("mul", dividend, divisor), do("sdiv", dividend, safe)
        quotient = self.select("i64", width, traps, product, rounded)
        remainder = do("srem", dividend, safe)
        opposed = do("icmp slt", do("xor", remainder, divisor), zero)
        too_high = self.binary("and", typed("i1", width), opposed, do("icmp ne", remainder, zero))
        return (
            self.select("i64", width, too_high, do("sub", quotient, one), quotient),
            self.select("i64", width, too_high, do("add", remainder, divisor), remainder),
        )

    def _truth(self, node: Bool, lane: int) -> str:
        width = self.width(lane)
        if node.op == "const":
            return "true" if node.data else "false"
        operands = [self.value(arg, lane) for arg in node.args]
        kind = typed(self.element(node.args[0]), width)
        if node.op == "not":
            return self.binary("xor", kind, operands[0], literal("i1", width, "true"))
        left, right = [*operands, literal("i64", width, 0)][:2]
        return self.binary(_COMPARISONS[node.op], kind, left, right)

    def _real(self, node: Real, lane: int) -> str:
        width, real = self.width(lane), self.element(node)
        kind = typed(real, width)
        if self.fuses and (fused := fused_parts(node)):
            return self._fused(node, *fused, lane)
        operands = [self.value(arg, lane) for arg in node.args]
        match node.op:
            case "add" | "sub" | "mul" | "div":
                return self.binary(_REAL[node.op], kind, *operands)
            case "neg":
                return self.pure(f"fneg {kind} {operands[0]}", *operands)
            case "shuffle":
                return self.shuffle(real, width, operands[0], operands[-1], node.data)
            case "const":
                with np.errstate(over="ignore", under="ignore"):
                    value = np.array(node.value, node.precision or self.precision)
                    return real_literal(float(value))
            case "var":
                word = self.input(RoutineInput(node.data, True))
                number = self.cast("bitcast", "i64", word, "double")
                return cast_real(self, "double", 1, number, real)
            case "convert":
                return self._convert(node.args[0], width, operands[0], real)
            case "cast":
                return cast_real(self, self.element(node.args[0]), width, operands[0], real)
            case "round":
                scalar = Scalar(node.data)
                bits = to_stored(self, scalar, width, operands[0], self.element(node.args[0]))
                return from_stored(self, scalar, width, bits, real)
        return call(self, node.data, real, width, operands)

    def _fused(self, node: Real, place: int, other: Expr, lane: int) -> str:
        """Write a fused multiply-add. LLVM would not fuse a product that has two uses."""
        width, (varying, constant) = self.width(lane), node.args[place].args
        addend = self.value(other, lane)
        if node.op == "sub" and place == 1:
            constant = as_real(-constant.value)
        elif node.op == "sub":
            addend = self.pure(f"fneg {typed(self.real, width)} {addend}", addend)
        factors = self.value(varying, lane), self.value(constant, lane)
        return self.intrinsic("fmuladd", self.real, width, *factors, addend)

    def _convert(self, source: Int, width: int, value: str, real: str) -> str:
        kind = typed("i64", width)
        if source.low >= -(2**31) and source.high < 2**31:  # few processors convert 64-bit lanes
            value, kind = self.cast("trunc", kind, value, typed("i32", width)), typed("i32", width)
        return self.cast("sitofp", kind, value, typed(real, width))


def _rank(term: tuple[Int, int]) -> str:
    atom = term[0]
    return str(atom.data[0]) if atom.op == "var" else atom.op


def _by_constant(operation: str, divisor: int) -> tuple[str, int]:
    if divisor & (divisor - 1):
        return "udiv" if operation == "div" else "urem", divisor
    return ("lshr", divisor.bit_length() - 1) if operation == "div" else ("and", divisor - 1)
