"""The metadata fields that a cluster also indexes natively, for its users' own queries."""

from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

from lshknn.errors import InvalidInput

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


Mapping = Annotated[dict[str, JsonValue], AfterValidator(_spelled_out)]
