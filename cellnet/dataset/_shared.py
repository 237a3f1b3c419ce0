"""All that `cellnet.train` uses of datasets, apart from their public names."""

from cellnet.dataset._columns import Named, Step, is_text, samples_in
from cellnet.dataset._feed import Feed, feed
from cellnet.dataset._iterator import _Iterator
from cellnet.dataset._random import Shared, seedings
from cellnet.dataset._resharding import layout, without
from cellnet.dataset._stored_order import in_order
