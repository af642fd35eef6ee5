"""The Painless sources. There are a fixed few, as a cluster limits how many it compiles. Data travels as parameters.

A score is a float32 that may not be negative, so it only selects. Distances are doubles, from a sort or a script field.
"""

import functools

from lshknn.hashing.cells import TWIN_CELLS, TWIN_FACTOR
from lshknn.vectors import Metric

ALARM = 3e38  # the score of a stray: above any that `score` gives
FAR = 1e300
FIRST_CHARACTER, PEAK = 32, 47  # numbers travel as text, which a script reads fastest: -PEAK .. PEAK fits in ASCII
SKETCH_HEAD = [("cell", "<u2"), ("square", "<f4"), ("scale", "<f4"), ("tail", "<f4")]
HEAD_BYTES = 14

_READERS = """
int word(byte[] b, int i) { return (b[i] & 255) | (b[i + 1] & 255) << 8 | (b[i + 2] & 255) << 16 | b[i + 3] << 24; }
float at(byte[] b, int i) { return Float.intBitsToFloat(word(b, i)); }"""

# Falls as the value rises, and keeps 22 bits of it at any scale and either sign: floats order as their bits do.
_SCORE = """
double score(double value) {
  int size = Float.floatToIntBits((float) Math.abs(value)) >> 1;
  return Float.intBitsToFloat(value < 0 ? 0x3FC00000 + size : 0x3FC00000 - size);
}"""

_SUMS = """
double a = 0, b = 0, c = 0;
for (int i = 0; i < query.length; i += 4) {{ double x = at(bytes, start + i), q = at(query, i); {} }}
return {};"""
_DISTANCES = {
    "l2": _SUMS.format("a += (x - q) * (x - q);", "Math.sqrt(a)"),
    "cosine": _SUMS.format(
        "a += x * q; b += x * x; c += q * q;", "Math.min(Math.max(1 - a / Math.sqrt(b * c), 0.0), 2.0)"
    ),
    "dot": _SUMS.format("a += x * q;", "0.0 - a"),
    "hamming": """
      int count = 0;
      for (int i = 0; i < query.length; i += 4) { count += Integer.bitCount(word(bytes, start + i) ^ word(query, i)); }
      return count;""",
    "jaccard": """
      int i = 0, j = 0, shared = 0, own = item.length - 4, wanted = query.length - 4;
      while (i < own && j < wanted) {
        int x = word(bytes, start + i), q = word(query, j);
        if (x == q) shared += 4;
        if (x <= q) i += 4;
        if (x >= q) j += 4;
      }
      return (double) (own + wanted - 2 * shared) / (own + wanted - shared);""",
}


def _source(*parts: str) -> str:
    return " ".join(" ".join(parts).split())


def _distance(metric: Metric) -> str:
    return f"""
    double distance(BytesRef item, String text) {{
      byte[] query = Base64.getDecoder().decode(text); byte[] bytes = item.bytes; int start = item.offset;
      {_DISTANCES[metric]}
    }}"""


def _estimate(bits: int) -> str:
    """That of kernels/scan.py. finders.SketchFinder makes the sketches and the parameters.

    An item that is filed in two cells has two sketches, and is judged by that of the cell nearer to the query.
    The inner loop has one counter, which lets the JVM drop its bounds checks and makes it 2.5 times as fast.
    """
    fields, zero = 8 // bits, FIRST_CHARACTER + PEAK
    products = " + ".join(
        f"((int) queries.charAt(j + {field} * length + i) - {zero}) * (code >> {bits * field} & {(1 << bits) - 1})"
        for field in range(fields)
    )
    return f"""
    double estimate(BytesRef sketches, Map given) {{
      String ranks = (String) given.get('ranks'), queries = (String) given.get('queries');
      List factors = (List) given.get('factors'); byte[] bytes = sketches.bytes;
      int width = queries.length() / (factors.size() / 3 - 1), length = width / {fields}, size = {HEAD_BYTES} + length;
      int start = sketches.offset, rank = 65536;
      for (int i = start; i < sketches.offset + sketches.length; i += size) {{
        int found = (int) ranks.charAt((bytes[i] & 255) | (bytes[i + 1] & 255) << 8) - {FIRST_CHARACTER + 1};
        if (found >= 0 && found < rank) {{ rank = found; start = i; }}
      }}
      int sum = 0, j = rank * width, codes = start + {HEAD_BYTES}, f = 3 + 3 * rank;
      for (int i = 0; i < length; i++) {{ int code = bytes[codes + i]; sum += {products}; }}
      double kept = (double) factors.get(f) + at(bytes, start + 2)
        - at(bytes, start + 6) * (sum * (double) factors.get(f + 1) + (double) factors.get(f + 2));
      double tail = at(bytes, start + 10), weight = (double) factors.get(0);
      double value = kept + (double) factors.get(1) + tail * (weight * tail - (double) factors.get(2));
      return rank < {TWIN_CELLS} && weight > 0 ? Math.min(value, {TWIN_FACTOR} * kept) : value;
    }}"""


_DISTANCE = "distance(doc['vector'].value, params.query)"
_IS_STRAY = "doc[params.slot].value != params.generation"
VOTES = "_score + doc['lot'].value / 4e9"  # ties go by lot, so that every copy of a shard picks the same


@functools.cache
def distance(metric: Metric) -> str:
    return _source(_READERS, _distance(metric), f"return {_DISTANCE};")


@functools.cache
def within(metric: Metric) -> str:
    return _source(_READERS, _distance(metric), f"return {_DISTANCE} <= (double) params.radius ? 1 : 0;")


@functools.cache
def estimate(bits: int, slot: int) -> str:
    return _source(_READERS, _SCORE, _estimate(bits), f"return score(estimate(doc['sketch{slot}'].value, params));")


@functools.cache
def look_up(slot: int) -> str:
    """The estimate of `ivfpq`. finders.IvfPqFinder makes the sketches and the parameters."""
    body = f"""
    BytesRef sketch = doc['sketch{slot}'].value; byte[] bytes = sketch.bytes;
    String table = (String) params.table; int start = sketch.offset, parts = sketch.length - 6, sum = 0;
    int words = table.length() / parts;
    for (int i = 0; i < parts; i++) {{ sum += (int) table.charAt(i * words + (bytes[start + 6 + i] & 255)); }}
    int rank = (int) ((String) params.ranks).charAt(word(bytes, start) & 65535) - {FIRST_CHARACTER + 1};
    return score((double) ((List) params.bases).get(rank) + at(bytes, start + 2) + sum * (double) params.step);"""
    return _source(_READERS, _SCORE, body)


@functools.cache
def rerank(metric: Metric) -> str:
    """Given a `generation`, it raises the alarm for a stray. `shift` and `unit` keep the distance within 22 bits."""
    body = f"""
    if (params.generation != null && {_IS_STRAY}) return {ALARM};
    return score(({_DISTANCE} + (double) params.shift) * (double) params.unit);"""
    return _source(_READERS, _SCORE, _distance(metric), body)


@functools.cache
def sieve(metric: Metric, bits: int) -> str:
    """The distance of a stray, or of an item whose estimate is within `limit`. All others are FAR."""
    body = f"""
    return {_IS_STRAY} || estimate(doc[params.sketch].value, params) <= (double) params.limit ? {_DISTANCE} : {FAR};"""
    return _source(_READERS, _estimate(bits), _distance(metric), body)
