"""Rota beside its peers, on the same work in one run. See docs/performance.md."""
