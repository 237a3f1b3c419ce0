"""Collectives."""

__all__: list[str] = []
