"""Questions about a whole collection, or about a query's class, for any engine."""
