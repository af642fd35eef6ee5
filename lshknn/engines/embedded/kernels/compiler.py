"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils
from numba.core.runtime.context import NRTContext
from numba.experimental import structref
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# numba notices a change to a kernel's own file alone, not to the helpers and constants compiled into it.
_PACKAGE = Path(__file__).parents[3]
_SOURCES = sorted([*Path(__file__).parent.glob("*.py"), *(_PACKAGE / "hashing").glob("*.py")])
_SOURCES += [_PACKAGE / "forms.py", _PACKAGE / "limits.py"]
_FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """A part of a kernel. It counts no references to arrays, which is faster, and so must not make or return one."""
    return cast(Function, numba.njit(**_OPTIONS, _nrt=False, forceinline=True, no_cpython_wrapper=True)(function))


def outline(function: Function) -> Function:
    """Like `inline`, for a part that is too large to copy into each caller."""
    return cast(Function, numba.njit(**_OPTIONS, _nrt=False, no_cpython_wrapper=True)(function))


def allocating(function: Function) -> Function:
    """A part of a kernel that makes arrays."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


class Kernel:
    """A function that Python calls, compiled once for the argument types of its first call.

    Calls skip numba's dispatch on types, which for named tuples costs more than a search. So each kernel has
    one caller, which always passes the same types.
    """

    def __init__(self, function: Callable[..., Any], cache: bool = True) -> None:
        function.__qualname__ += f"_{_FINGERPRINT}"
        self.dispatcher = numba.njit(**_OPTIONS)(function)
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process instead
            if cache:
                self.dispatcher.enable_caching()
        self.run: Callable[..., Any] = self._compile_and_run

    def bound(self, *arguments: Any) -> Callable[..., Any]:
        """This kernel with its first arguments fixed."""
        if self.run == self._compile_and_run:
            return lambda *rest: self.run(*arguments, *rest)
        return functools.partial(self.run, *arguments)

    def compile(self, *arguments: Any) -> None:
        self.run = self.dispatcher.compile(tuple(map(_type_of, arguments)))

    def _compile_and_run(self, *arguments: Any) -> Any:
        self.compile(*arguments)
        return self.run(*arguments)


@structref.register
class _BoxType(numba.types.StructRef):  # type: ignore[misc]
    pass


class Box(structref.StructRefProxy):  # type: ignore[misc]
    """Arrays that one kernel hands to later ones as `contents`. Passing them one by one would cost 0.2 µs each."""

    contents: Any

    def __init__(self, contents: Any) -> None: ...


structref.define_proxy(Box, _BoxType, ["contents"])


@intrinsic  # type: ignore[untyped-decorator]
def borrow(_: Any, box: Any) -> Any:
    """The contents of a box, for a part that counts no references. Counting those of all its arrays takes 0.5 µs."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        memory = cgutils.create_struct_proxy(box)(context, builder, values[0]).meminfo
        data = NRTContext(context, enabled=True).meminfo_data(builder, memory)
        payload = box.get_data_type()
        fields = builder.bitcast(data, context.get_value_type(payload).as_pointer())
        return cgutils.create_struct_proxy(payload)(context, builder, ref=fields).contents

    return box.field_dict["contents"](box), emit


@functools.singledispatch
def _type_of(value: Any) -> Any:
    """Kernels never write to an argument, so mapped and ordinary arrays can share one compilation."""
    kind = numba.typeof(value)
    return kind.copy(readonly=True, layout="C") if isinstance(kind, numba.types.Array) else kind


@_type_of.register
def _(value: tuple) -> Any:  # type: ignore[type-arg]
    return numba.types.BaseTuple.from_types([_type_of(member) for member in value], type(value))
