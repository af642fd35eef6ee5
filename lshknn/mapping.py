"""The metadata fields that a cluster also indexes natively, for its users' own queries."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

from lshknn.errors import InvalidInput
from lshknn.metadata import Metadata, at

# Plain types and options alone: some others would have the cluster run a script, fetch a model or fill our fields.
TYPES = (
    *("keyword", "text", "match_only_text", "search_as_you_type", "wildcard", "boolean", "date", "date_nanos", "ip"),
    *("byte", "short", "integer", "long", "half_float", "float", "double", "scaled_float", "rank_feature"),
    *("geo_point", "geo_shape"),
)
OPTIONS = (
    *("type", "fields", "analyzer", "search_analyzer", "normalizer", "similarity", "format", "locale", "coerce"),
    *("index", "index_options", "doc_values", "norms", "store", "term_vector", "null_value", "scaling_factor"),
    *("ignore_above", "ignore_malformed", "eager_global_ordinals", "index_phrases", "index_prefixes"),
)


def _spelled_out(mapping: Any) -> dict[str, Any]:
    if not isinstance(mapping, dict):
        raise InvalidInput("expected an object, with a type for each field")
    fields = {path: {"type": field} if isinstance(field, str) else field for path, field in mapping.items()}
    for path, field in fields.items():
        if not isinstance(field, dict) or field.get("type") not in TYPES:
            raise InvalidInput(f"{path!r:.60} needs one of the types {', '.join(TYPES)}")
        if unknown := [option for option in field if option not in OPTIONS]:
            raise InvalidInput(f"{path!r:.60} has the option {unknown[0]!r:.60}, not one of {', '.join(OPTIONS)}")
        if "fields" in field:
            fields[path] = field | {"fields": _spelled_out(field["fields"])}
    return fields


_INTEGER_BITS = {"byte": 8, "short": 16, "integer": 32, "long": 64}
_GREATEST = {"half_float": 65_504, "float": 3.4e38, "double": 1.79e308, "scaled_float": 1.79e308}
_DATE = re.compile(r"-?\d+|\d{4}-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01])(T\d\d[\d:.,]*(Z|[+-][\d:]+)?)?)?", re.ASCII)


def check_values(metadata: Metadata, mapping: dict[str, Any], id: str) -> None:
    """Refuse what a cluster plainly would, before it has written the rest of the batch."""
    for path, field in mapping.items():
        for value in at(metadata, path):
            if not (field.get("ignore_malformed") or _suits(value, field)):
                raise InvalidInput(
                    f"metadata of item {id!r}: {path!r} is mapped as {field['type']}, and {value!r:.60} is none"
                )


def _suits(value: Any, field: dict[str, Any]) -> bool:
    if value is None or (kind := field["type"]).startswith("geo_"):
        return True
    if isinstance(value, list | dict):
        return isinstance(value, list) and all(_suits(member, field) for member in value)
    if kind in _INTEGER_BITS or kind in _GREATEST:
        try:
            number = value if type(value) is int else float(value)
        except ValueError:
            return bool(value == "")
        top = _GREATEST.get(kind) or 2 ** (_INTEGER_BITS[kind] - 1) - 1
        return not isinstance(value, bool) and -top - 1 <= number <= top
    if kind == "boolean":
        return isinstance(value, bool) or value in ("true", "false", "")
    if kind.startswith("date") and "format" not in field:
        return type(value) in (int, float) or bool(_DATE.fullmatch(str(value)))
    return True


Mapping = Annotated[dict[str, JsonValue], AfterValidator(_spelled_out)]
