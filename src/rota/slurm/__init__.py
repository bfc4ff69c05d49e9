"""Slurm's commands, options and formats, translated to and from the model."""
