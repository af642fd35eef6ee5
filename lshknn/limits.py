"""The stated limits. Input past one is refused before it is worked on."""

DIM = 16_384  # under `hamming`, bits
SET_DIM = 1 << 31  # under `jaccard`
SET_SIZE = 65_536  # positions in one set
K = 10_000  # and `candidates`
ID_BYTES = 512
METADATA_BYTES = 1 << 20
METADATA_DEPTH = 32
PAGE = 10_000
BATCH_HITS = 20_000_000  # queries × k in one search_batch
BODY_BYTES = 512 << 20
NORM = 9e18  # the squared distance of two vectors this long still fits in float32
PATH = 256  # characters in the dotted path that names a field
FILTER_CONDITIONS = 256  # with a search's own clauses, within a cluster's 1,024
FILTER_VALUES = 60_000
FILTER_DEPTH = 8
EXAMPLES = 1000  # in `like`, and in `unlike`
DIVERSE_HITS = 500  # each is compared with all of `depth`
BOOSTS = 16
KEYWORDS = 100
TEXT = 1 << 20  # characters in one text to embed
IMAGE_PIXELS = 89_000_000
EVALUATED = 2500  # queries in one evaluation
GROUPS = 4096  # that `cluster` makes
LABELS = 1000  # texts that `classify` chooses among
MAPPED = 50_000  # points on a map
SEARCHES = 100  # in one search_many
