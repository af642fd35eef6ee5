"""The HTTP service. It holds no search logic: each route runs one of lshknn's operations."""

from lshknn_api.app import create_app

__all__ = ["create_app"]
