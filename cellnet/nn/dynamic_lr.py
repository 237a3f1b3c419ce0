"""Learning rates as lists."""

__all__: list[str] = []
