"""All that other packages use of the private names in public modules of common."""

from cellnet.common.initializer import _BY_NAME, _fans, _random

INITIALIZERS, fans, initializer_draws = _BY_NAME, _fans, _random
