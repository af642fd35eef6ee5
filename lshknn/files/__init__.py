"""Catalogue files: readers that stream them in chunks, and the import, export and copy of a collection."""
