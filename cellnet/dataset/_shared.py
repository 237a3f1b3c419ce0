"""All that `cellnet.train` uses of datasets, apart from their public names."""

from cellnet.dataset._feed import Feed, feed
from cellnet.dataset._iterator import _Iterator
from cellnet.dataset._resharding import layout, without
