"""The stated limits. Input past one is refused before it is worked on."""

DIM = 16_384
K = 10_000  # and `candidates`
ID_BYTES = 512
METADATA_BYTES = 1 << 20
METADATA_DEPTH = 32
PAGE = 10_000
BATCH_HITS = 20_000_000  # queries × k in one search_batch
BODY_BYTES = 512 << 20
NORM = 9e18  # the squared distance of two vectors this long still fits in float32
