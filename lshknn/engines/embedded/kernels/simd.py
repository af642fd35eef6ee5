"""Vectors of 16 lanes for numba, written as LLVM IR. LLVM maps them onto whatever registers the CPU has.

Lanes take + − × and the bit operators, with each other or with scalars. Only `dot4`, `widen` and `look_up` depend
on the instruction set, so everything built from these parts is one source for every CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

f32: Any = np.float32
i64: Any = np.int64
Lanes = Any  # to the type checker; numba tells the three kinds below apart

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
INSTRUCTIONS = "vnni" if "+avx512vnni" in _FEATURES else "avx2" if "+avx2" in _FEATURES else "portable"

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x16")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), 16))


INTS, FLOATS, DOUBLES = map(LanesType, (types.int32, types.float32, types.float64))


class _Emitter:
    """Writes the IR of one call. `types` are the numba types of its arguments, and `result` that of its value."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.b, self.types, self.result = context, builder, signature.args, signature.return_type

    def llvm(self, kind: Any) -> Any:
        return self.context.get_value_type(kind)

    def spread(self, value: Any, position: int, lanes: LanesType) -> Any:
        """The argument at `position` as lanes: itself, or a scalar in all of them."""
        if self.types[position] == lanes:
            return value
        scalar = self.context.cast(self.b, value, self.types[position], lanes.dtype)
        return self.pick(self.b.insert_element(ir.Constant(self.llvm(lanes), None), scalar, I32(0)), [0] * 16)

    def pick(self, vector: Any, lanes: Any, other: Any = None) -> Any:
        return self.b.shuffle_vector(vector, other or vector, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))

    def view(self, vector: Any, element: Any) -> Any:
        return self.b.bitcast(
            vector, ir.VectorType(element, vector.type.count * vector.type.element.width // element.width)
        )

    def address(self, array: Any, index: Any, pointee: Any) -> Any:
        """Of element `index` of the first argument, counted through all of its dimensions."""
        data = self.context.make_array(self.types[0])(self.context, self.b, array).data
        offset = self.context.cast(self.b, index, self.types[1], types.int64)
        return self.b.bitcast(self.b.gep(data, [offset]), pointee.as_pointer())

    def call(self, name: str, returns: Any, *values: Any) -> Any:
        kind = ir.FunctionType(returns, [value.type for value in values])
        return self.b.call(cgutils.get_or_insert_function(self.b.module, kind, name), values)

    def prefetch(self, array: Any, index: Any, locality: int) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), self.address(array, index, I8), I32(0), I32(locality), I32(1))

    def joined(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        low, high = self.joined(parts[: len(parts) // 2]), self.joined(parts[len(parts) // 2 :])
        return self.pick(low, range(2 * low.type.count), high)

    def by_halves(self, name: str, element: Any, *vectors: Any) -> Any:
        """Apply a 256-bit instruction to both halves of 512-bit vectors."""
        count, returns = vectors[0].type.count // 2, ir.VectorType(element, 256 // element.width)
        halves = (range(count), range(count, 2 * count))
        return self.joined([self.call(name, returns, *(self.pick(v, half) for v in vectors)) for half in halves])

    def fold(self, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine all lanes, in an order that is the same on every CPU."""
        for half in (8, 4, 2, 1):
            vector = combine(self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half)))
        return self.b.extract_element(vector, I32(0))

    def least(self, x: Any, y: Any) -> Any:
        return self.b.select(self.b.fcmp_ordered("<", x, y), x, y)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(_Emitter(context, builder, signature), *values)
        return context.get_dummy_value() if signature.return_type == types.void else result

    return lower


def _primitive(returns: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(e, *values)` into a function for kernels. `returns` is a type, or a function of the argument types."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *arguments: Any) -> Any:
            return (returns if isinstance(returns, types.Type) else returns(*arguments))(*arguments), _lowering(emit)

        typer.__wrapped__ = emit  # type: ignore[attr-defined]  # numba reads the number of arguments from it
        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


def _overload(function: Callable[..., Any], on_ints: str | None, on_floats: str | None) -> None:
    def typer(x: Any, y: Any) -> Any:
        return next((kind for kind in (x, y) if isinstance(kind, LanesType)), None)

    def emit(e: _Emitter, x: Any, y: Any) -> Any:
        x, y = e.spread(x, 0, e.result), e.spread(y, 1, e.result)
        if e.result == INTS:
            return getattr(e.b, str(on_ints))(x, y)
        return getattr(e.b, str(on_floats))(x, y, flags=["contract"])

    type_callable(function)(lambda _: typer)
    for operands in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(function, *operands)(_lowering(emit))


_overload(operator.add, "add", "fadd")
_overload(operator.sub, "sub", "fsub")
_overload(operator.mul, "mul", "fmul")
_overload(operator.and_, "and_", None)
_overload(operator.lshift, "shl", None)
_overload(operator.rshift, "ashr", None)


@_primitive(lambda scalar: {types.float32: FLOATS, types.float64: DOUBLES}.get(scalar, INTS))
def splat(e: _Emitter, scalar: Any) -> Any:
    return e.spread(scalar, 0, e.result)


@_primitive(lambda array, _: LanesType(array.dtype) if isinstance(array.dtype, types.Float) else INTS)
def load(e: _Emitter, array: Any, index: Any) -> Any:
    return e.b.load(e.address(array, index, e.llvm(e.result)), align=1)


@_primitive(lambda array, _: array.dtype)
def at(e: _Emitter, array: Any, index: Any) -> Any:
    """One element, without the test for a negative index that `array[index]` makes."""
    return e.b.load(e.address(array, index, e.llvm(e.result)))


@_primitive(types.void)
def put(e: _Emitter, array: Any, index: Any, value: Any) -> None:
    """Set one element, likewise."""
    dtype = e.types[0].dtype
    e.b.store(e.context.cast(e.b, value, e.types[2], dtype), e.address(array, index, e.llvm(dtype)))


@_primitive(types.int32)
def word_at(e: _Emitter, array: Any, index: Any) -> Any:
    """The 32 bits that start at an element of an array of narrow integers."""
    return e.b.load(e.address(array, index, I32), align=1)


@_primitive(types.int64)
def long_at(e: _Emitter, array: Any, index: Any) -> Any:
    """Likewise, 64 bits."""
    return e.b.load(e.address(array, index, I64), align=1)


@_primitive(types.int64)
def popcount(e: _Emitter, long: Any) -> Any:
    return e.b.ctpop(long)


@_primitive(types.void)
def store(e: _Emitter, array: Any, index: Any, lanes: Any) -> None:
    e.b.store(lanes, e.address(array, index, lanes.type), align=1)


@_primitive(types.void)
def store_levels(e: _Emitter, array: Any, index: Any, floats: Any) -> None:
    """Store whole numbers in an array of narrow integers."""
    narrow = e.b.trunc(e.b.fptosi(floats, e.llvm(INTS)), ir.VectorType(e.llvm(e.types[0].dtype), 16))
    e.b.store(narrow, e.address(array, index, narrow.type), align=1)


@_primitive(types.void)
def prefetch(e: _Emitter, array: Any, index: Any) -> None:
    """Start to fetch a cache line. Any index is safe."""
    e.prefetch(array, index, locality=3)


@_primitive(types.void)
def prefetch_once(e: _Emitter, array: Any, index: Any) -> None:
    """Likewise, for a line that should not push others out of the caches."""
    e.prefetch(array, index, locality=0)


@_primitive(FLOATS)
def floats(e: _Emitter, ints: Any) -> Any:
    return e.b.sitofp(ints, e.llvm(FLOATS))


@_primitive(INTS)
def ints(e: _Emitter, whole_floats: Any) -> Any:
    return e.b.fptosi(whole_floats, e.llvm(INTS))


@_primitive(DOUBLES)
def doubles(e: _Emitter, floats: Any) -> Any:
    return e.b.fpext(floats, e.llvm(DOUBLES))


@_primitive(FLOATS)
def as_floats(e: _Emitter, words: Any) -> Any:
    return e.b.bitcast(words, e.llvm(FLOATS))


@_primitive(FLOATS)
def upper(e: _Emitter, words: Any) -> Any:
    """The bfloat16 in the upper half of each word."""
    return e.b.bitcast(e.b.and_(words, ir.Constant(words.type, -0x10000)), e.llvm(FLOATS))


@_primitive(FLOATS)
def lower(e: _Emitter, words: Any) -> Any:
    """The bfloat16 in the lower half of each word."""
    return e.b.bitcast(e.b.shl(words, ir.Constant(words.type, 16)), e.llvm(FLOATS))


@_primitive(FLOATS)
def rounded(e: _Emitter, values: Any) -> Any:
    return e.call("llvm.rint.v16f32", values.type, values)


@_primitive(FLOATS)
def magnitudes(e: _Emitter, values: Any) -> Any:
    return e.call("llvm.fabs.v16f32", values.type, values)


@_primitive(FLOATS)
def sums_of_four(e: _Emitter, values: Any) -> Any:
    """In each lane, the sum of the quarter of the lanes that it is in."""
    pairs = e.b.fadd(values, e.pick(values, [lane ^ 1 for lane in range(16)]))
    return e.b.fadd(pairs, e.pick(pairs, [lane ^ 2 for lane in range(16)]))


@_primitive(FLOATS)
def minimum(e: _Emitter, x: Any, y: Any) -> Any:
    return e.least(x, e.spread(y, 1, FLOATS))


@_primitive(FLOATS)
def inserted(e: _Emitter, before: Any, values: Any, new: Any) -> Any:
    """What 16 places of a sorted list hold once `new` is inserted in it. `before` are the 16 places ahead of them."""
    previous, lowered = e.pick(before, range(15, 31), values), e.least(values, e.spread(new, 2, FLOATS))
    return e.b.select(e.b.fcmp_ordered(">", previous, lowered), previous, lowered)


@_primitive(lambda lanes: lanes.dtype)
def total(e: _Emitter, lanes: Any) -> Any:
    return e.fold(lanes, e.b.fadd)


@_primitive(types.float32)
def smallest(e: _Emitter, values: Any) -> Any:
    return e.fold(values, e.least)


@_primitive(types.int64)
def at_most(e: _Emitter, values: Any, limit: Any) -> Any:
    """A mask with a bit for each lane that is not above the limit."""
    return e.b.zext(e.b.bitcast(e.b.fcmp_ordered("<=", values, e.spread(limit, 1, e.types[0])), I16), I64)


@_primitive(types.int64)
def equal(e: _Emitter, words: Any, word: Any) -> Any:
    """Likewise, for each lane that holds the word."""
    return e.b.zext(e.b.bitcast(e.b.icmp_unsigned("==", words, e.spread(word, 1, INTS)), I16), I64)


@_primitive(types.int64)
def lowest_bit(e: _Emitter, mask: Any) -> Any:
    return e.b.cttz(mask, ir.IntType(1)(0))


@_primitive(INTS)
def dot2(e: _Emitter, pairs: Any, word: Any) -> Any:
    """In each lane, the dot product of its two 16-bit integers and those of `word`."""
    x, y = (e.b.sext(e.view(lanes, I16), ir.VectorType(I32, 32)) for lanes in (pairs, e.spread(word, 1, INTS)))
    products = e.b.mul(x, y)
    return e.b.add(e.pick(products, range(0, 32, 2)), e.pick(products, range(1, 32, 2)))


@_primitive(INTS)
def dot4(e: _Emitter, partial: Any, codes: Any, word: Any) -> Any:
    """Add to each lane the dot product of its four unsigned code bytes and the four signed bytes of `word`.

    Without VNNI a lane keeps two 16-bit sums, of two products a call each, which wrap around at 2^15. The caller
    passes the lanes through `widen` before it reads them.
    """
    query = e.spread(word, 2, INTS)
    if INSTRUCTIONS == "vnni":
        return e.call("llvm.x86.avx512.vpdpbusd.512", partial.type, partial, e.view(codes, I8), e.view(query, I8))
    if INSTRUCTIONS == "avx2":
        pairs = e.by_halves("llvm.x86.avx2.pmadd.ub.sw", I16, e.view(codes, I8), e.view(query, I8))
    else:
        codes, query = e.view(codes, I16), e.view(query, I16)
        eight = ir.Constant(codes.type, 8)
        even = e.b.mul(e.b.lshr(e.b.shl(codes, eight), eight), e.b.ashr(e.b.shl(query, eight), eight))
        pairs = e.b.add(even, e.b.mul(e.b.lshr(codes, eight), e.b.ashr(query, eight)))
    return e.view(e.b.add(e.view(partial, I16), pairs), I32)


@_primitive(INTS)
def widen(e: _Emitter, partial: Any) -> Any:
    """What `dot4` has summed, as one 32-bit integer a lane."""
    if INSTRUCTIONS == "vnni":
        return partial
    if INSTRUCTIONS == "avx2":
        return e.by_halves("llvm.x86.avx2.pmadd.wd", I32, e.view(partial, I16), ir.Constant(ir.VectorType(I16, 32), 1))
    sixteen = ir.Constant(partial.type, 16)
    return e.b.add(e.b.ashr(e.b.shl(partial, sixteen), sixteen), e.b.ashr(partial, sixteen))


@_primitive(INTS)
def look_up(e: _Emitter, tables: Any, indices: Any) -> Any:
    """Both are four quarters of 16 bytes. Each index, which is below 16, picks a byte of its own quarter's table."""
    tables, indices = e.view(tables, I8), e.view(indices, I8)
    if INSTRUCTIONS == "vnni":
        return e.view(e.call("llvm.x86.avx512.pshuf.b.512", tables.type, tables, indices), I32)
    if INSTRUCTIONS == "avx2":
        return e.view(e.by_halves("llvm.x86.avx2.pshuf.b", I8, tables, indices), I32)
    quarters = []
    for start in range(0, 64, 16):  # LLVM knows this pattern as one instruction of ARM, or of SSSE3
        table, places = (e.pick(vector, range(start, start + 16)) for vector in (tables, indices))
        picked = table
        for i in map(I32, range(16)):
            picked = e.b.insert_element(picked, e.b.extract_element(table, e.b.extract_element(places, i)), i)
        quarters.append(picked)
    return e.view(e.joined(quarters), I32)


@_primitive(INTS)
def add_quarters(e: _Emitter, even: Any, odd: Any) -> Any:
    """Each is four quarters of eight 16-bit numbers. Add up the quarters, and interleave the two results."""
    both = e.view(even, I16), e.view(odd, I16)
    for half in (16, 8):
        both = tuple(e.b.add(e.pick(v, range(half)), e.pick(v, range(half, 2 * half))) for v in both)
    return e.b.zext(e.pick(both[0], [lane // 2 + 8 * (lane % 2) for lane in range(16)], both[1]), e.llvm(INTS))
