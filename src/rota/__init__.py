"""Rota, a cluster workload manager. Every command imports this file, so it imports nothing."""

__version__ = "0.1.0"
