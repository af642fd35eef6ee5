"""Every call of the public interface. The HTTP service has a route for each one listed here."""

from typing import Any

from lshknn.operations.analyses import Cluster, Duplicates, Map, Neighbors, WriteClusters
from lshknn.operations.base import Operation
from lshknn.operations.batches import RangeSearch, SearchBatch
from lshknn.operations.classifying import Classify, ClassifyBatch
from lshknn.operations.collections import Create, Describe, Drop, ListAliases, ListCollections, RemoveAlias, SetAlias
from lshknn.operations.media import Embed, ListEmbedders
from lshknn.operations.models import Evaluate, Fit, GetModel, SetModel
from lshknn.operations.reads import Count, Get, Scan
from lshknn.operations.search import EsQuery, Search, SearchMany
from lshknn.operations.writes import Delete, Update, Upsert

OPERATIONS: tuple[type[Operation[Any]], ...] = (
    *(Search, SearchMany, SearchBatch, RangeSearch, EsQuery),
    *(Upsert, Update, Delete),
    *(Get, Count, Scan),
    *(ListCollections, Create, Describe, Drop),
    *(ListAliases, SetAlias, RemoveAlias),
    *(Fit, GetModel, SetModel, Evaluate),
    *(Classify, ClassifyBatch, Cluster, WriteClusters, Duplicates, Neighbors, Map),
    *(Embed, ListEmbedders),
)
