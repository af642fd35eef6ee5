"""The stated limits. Input past one is refused before it is worked on."""

# Of one request to the service. A call on a local store has none of these.
HEAD_BYTES = 64 << 10  # the request line and the headers
BODY_BYTES = 128 << 20
BODY_VALUES = 8_000_000  # counted by commas and colons
BODY_CONTAINERS = 1_000_000  # arrays and objects, counted by their opening brackets
BATCH = 100_000  # items, ids, vectors, texts or images
REPLY_HITS = 2_000_000
REPLY_NUMBERS = 20_000_000  # in its vectors; enough for a page of `scan` at any dimension

# Of one worker of the service.
LANES = {"read": (32, 256), "costly": (8, 64), "write": (8, 128), "bulk": (2, 16), "slow": (4, 16)}  # threads, queue
QUEUE_SECONDS = 10
ROOM_BYTES = 512 << 20  # that large searches and reads hold at once; writes and slow calls have as much again
CONNECTIONS = 1000  # more than the lanes hold, so that some can always be closed
PIPELINED = 100  # requests that a connection sends ahead
STALL_SECONDS, STALL_BYTES = 10, 16 << 10  # a client must send or read so much in that time
IDLE_SECONDS = 75
WATCHED = 100  # collections that have metrics of their own

# Of every call.
DIM = 16_384  # under `hamming`, bits
SET_DIM = 1 << 31  # under `jaccard`
SET_SIZE = 65_536  # positions in one set
K = 10_000  # and `candidates`
ID_BYTES = 512
METADATA_BYTES = 1 << 20
METADATA_DEPTH = 32
PAGE = 10_000
BATCH_HITS = 20_000_000  # queries × k in one search_batch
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
