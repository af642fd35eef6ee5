"""The Painless sources. There are a fixed few, as a cluster limits how many it compiles. Data travels as parameters.

A script has a copy of its parameters for each segment, and keeps there what it has decoded of them.

A score is a float32 that may not be negative, so it only selects. Distances are doubles, from a sort or a script field.
"""

import functools

from lshknn.hashing.cells import TWIN_FACTOR
from lshknn.vectors import Metric

ALARM = 3e38  # the score of a stray: above any that `score` gives
FAR = 1e300
FIRST_CHARACTER = 32  # of those that stand for numbers
SKETCH_HEAD = [("cell", "<u2"), ("bias", "<f4"), ("scale", "<f4"), ("tail", "<f4")]
HEAD_BYTES, SHARED_FACTORS = 14, 5
PEAK = 1 << 25  # of a query's levels, so that their products with the fields of a byte add up within an int

_READERS = """
int word(byte[] b, int i) { return (b[i] & 255) | (b[i + 1] & 255) << 8 | (b[i + 2] & 255) << 16 | b[i + 3] << 24; }
float at(byte[] b, int i) { return Float.intBitsToFloat(word(b, i)); }
int[] words(String text) {
  byte[] bytes = Base64.getDecoder().decode(text); int[] words = new int[bytes.length / 4];
  for (int i = 0; i < words.length; i++) { words[i] = word(bytes, 4 * i); }
  return words;
}"""

# Falls as the value rises, and keeps 22 bits of it at any scale and either sign: floats order as their bits do.
_SCORE = """
double score(double value) {
  int size = Float.floatToIntBits((float) Math.abs(value)) >> 1;
  return Float.intBitsToFloat(value < 0 ? 0x3FC00000 + size : 0x3FC00000 - size);
}"""

_SUMS = """
double a = 0, b = 0, c = 0;
for (int i = 0; i < query.length; i++) {{ double x = at(bytes, start + 4 * i), q = Float.intBitsToFloat(query[i]); {} }}
return {};"""
_DISTANCES = {
    "l2": _SUMS.format("a += (x - q) * (x - q);", "Math.sqrt(a)"),
    "cosine": _SUMS.format(
        "a += x * q; b += x * x; c += q * q;", "Math.min(Math.max(1 - a / Math.sqrt(b * c), 0.0), 2.0)"
    ),
    "dot": _SUMS.format("a += x * q;", "0.0 - a"),
    "hamming": """
      int count = 0;
      for (int i = 0; i < query.length; i++) { count += Integer.bitCount(word(bytes, start + 4 * i) ^ query[i]); }
      return count;""",
    "jaccard": """
      int i = 0, j = 0, shared = 0, own = item.length / 4 - 1, wanted = query.length - 1;
      while (i < own && j < wanted) {
        int x = word(bytes, start + 4 * i), q = query[j];
        if (x == q) shared++;
        if (x <= q) i++;
        if (x >= q) j++;
      }
      return (double) (own + wanted - 2 * shared) / (own + wanted - shared);""",
}


def _source(*parts: str) -> str:
    return " ".join(" ".join(parts).split())


def _distance(metric: Metric) -> str:
    return f"""
    double distance(BytesRef item, Map given) {{
      int[] query = (int[]) given.get('words'); byte[] bytes = item.bytes; int start = item.offset;
      if (query == null) {{ query = words((String) given.get('query')); given.put('words', query); }}
      {_DISTANCES[metric]}
    }}"""


def _estimate(bits: int) -> str:
    """That of kernels/scan.py. finders.SketchFinder makes the sketches and the parameters, and says what those are.

    An item that is filed in two cells has two sketches, and is judged by that of the cell nearer to the query.
    """
    fields = 8 // bits
    products = " + ".join(
        f"levels[{field} * length + i] * (code >> {bits * field} & {(1 << bits) - 1})" for field in range(fields)
    )
    return f"""
    Object[] unpacked(Map given) {{
      int[] words = words((String) given.get('factors')); double[] factors = new double[words.length];
      for (int i = 0; i < words.length; i++) {{ factors[i] = Float.intBitsToFloat(words[i]); }}
      short[] places = new short[(int) given.get('cells')];
      int[] levels = words((String) given.get('levels')); double total = 0;
      for (int level : levels) {{ total += level; }}
      for (int i = {SHARED_FACTORS}; i < factors.length; i += 3) {{
        places[(int) factors[i]] = (short) i; factors[i + 2] -= {((1 << bits) - 1) / 2} * total * factors[4];
      }}
      Object[] all = new Object[] {{levels, factors, places}}; given.put('all', all);
      return all;
    }}
    double estimate(BytesRef sketches, Map given) {{
      Object[] all = (Object[]) given.get('all');
      if (all == null) all = unpacked(given);
      int[] levels = (int[]) all[0]; double[] factors = (double[]) all[1]; short[] places = (short[]) all[2];
      byte[] bytes = sketches.bytes; int length = levels.length / {fields}, start = sketches.offset, place = 65536;
      for (int i = start; i < sketches.offset + sketches.length; i += {HEAD_BYTES} + length) {{
        int found = places[(bytes[i] & 255) | (bytes[i + 1] & 255) << 8];
        if (found > 0 && found < place) {{ place = found; start = i; }}
      }}
      long sum = 0; int codes = start + {HEAD_BYTES};
      for (int i = 0; i < length; i++) {{ int code = bytes[codes + i]; sum += {products}; }}
      double kept = factors[place + 1] + at(bytes, start + 2)
        - at(bytes, start + 6) * (sum * factors[4] + factors[place + 2]);
      double tail = at(bytes, start + 10), value = kept + factors[1] + tail * (factors[0] * tail - factors[2]);
      return place < factors[3] ? Math.min(value, {TWIN_FACTOR} * kept) : value;
    }}"""


_DISTANCE = "distance(doc['vector'].value, params)"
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
