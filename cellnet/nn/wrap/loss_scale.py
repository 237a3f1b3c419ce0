"""Train steps that scale the loss."""

__all__: list[str] = []
