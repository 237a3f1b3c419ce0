"""``python -m cellnet`` is the ``cellnet`` command."""

import sys

from cellnet.cli import main

sys.exit(main())
