"""Typed values that every part shares. Nothing here does I/O."""
