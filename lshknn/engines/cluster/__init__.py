"""The cluster engine: stock Elasticsearch or OpenSearch holds everything, and this process only caches."""
