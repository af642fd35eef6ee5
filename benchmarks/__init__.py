"""lshknn beside its peers, on real vectors. docs/benchmarks.md gives the method."""
