"""Ids that leave a kernel as a list of `str`. To split a text in Python would add a tenth to a lone search."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import box, intrinsic, models, register_model

from lshknn.engines.embedded.kernels.rerank import ID_END

_TEXT, _BYTES, _INT = types.uint8[::1], ir.IntType(8).as_pointer(), ir.IntType(32)


class StringsType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("strings")


@register_model(StringsType)
class _StringsModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, strings: StringsType) -> None:
        super().__init__(manager, strings, [("text", _TEXT), ("count", types.intp)])


@intrinsic  # type: ignore[untyped-decorator]
def strings(_: Any, text: Any, count: Any) -> Any:
    """Of UTF-8 text in which each of so many ends in ID_END."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        made = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        made.text, made.count = values
        context.nrt.incref(builder, _TEXT, made.text)
        return made._getvalue()

    return StringsType()(_TEXT, types.intp), emit


@box(StringsType)  # type: ignore[untyped-decorator]
def _to_list(kind: StringsType, value: Any, c: Any) -> Any:
    """numba calls this as a kernel returns, once it has the interpreter's lock again."""
    builder, api, given = c.builder, c.pyapi, cgutils.create_struct_proxy(kind)(c.context, c.builder, value)
    text = c.context.make_array(_TEXT)(c.context, builder, given.text)

    def call(name: str, returns: Any, *values: Any) -> Any:
        function = ir.FunctionType(returns, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, function, name), values)

    listed, place = api.list_new(given.count), cgutils.alloca_once_value(builder, text.data)
    with cgutils.if_likely(builder, cgutils.is_not_null(builder, listed)), cgutils.for_range(builder, given.count) as i:
        start = builder.load(place)
        end = call("memchr", _BYTES, start, _INT(ID_END), text.nitems)
        size = builder.sub(*(builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (end, start)))
        policy = c.context.insert_const_string(builder.module, "replace")
        api.list_setitem(listed, i.index, call("PyUnicode_DecodeUTF8", api.pyobj, start, size, policy))
        builder.store(builder.gep(end, [_INT(1)]), place)
    c.context.nrt.decref(builder, kind, value)
    return listed
