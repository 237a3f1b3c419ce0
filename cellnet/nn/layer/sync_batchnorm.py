"""Batch normalization over the ranks of a job."""

__all__: list[str] = []
