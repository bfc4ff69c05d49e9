"""Kubernetes, as a source of pods to schedule and as a place to run jobs."""
