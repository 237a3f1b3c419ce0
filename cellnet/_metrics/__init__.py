"""Scores that are built up batch by batch, on one rank or over all. `cellnet.train` and `cellnet.nn` offer them."""

from cellnet._metrics import accumulation, classification, error, logits, metric, rates
from cellnet._metrics._names import get_metric_fn, get_metrics, names
from cellnet._metrics.accumulation import *  # noqa: F403
from cellnet._metrics.classification import *  # noqa: F403
from cellnet._metrics.error import *  # noqa: F403
from cellnet._metrics.logits import *  # noqa: F403
from cellnet._metrics.metric import *  # noqa: F403
from cellnet._metrics.rates import *  # noqa: F403
from cellnet._metrics.reduction import sync_all_reduce

__all__ = ["get_metric_fn", "get_metrics", "names", "sync_all_reduce"]
__all__ += accumulation.__all__
__all__ += classification.__all__
__all__ += error.__all__
__all__ += logits.__all__
__all__ += metric.__all__
__all__ += rates.__all__
