"""Workload logs, replayed through the real scheduler."""
