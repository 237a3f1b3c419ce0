"""Wide and depthwise convolutions, and batch normalization, with the channels last."""
