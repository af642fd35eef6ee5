"""What `where` and `keywords` mean, for any engine."""
