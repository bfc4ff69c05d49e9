"""Turning a Slurm site's configuration into Rota's, and saying what could not come along."""
