"""MindSpore's logger, which programs use for their own messages. It writes to standard error.

``GLOG_v`` sets the lowest level that is shown: 0 for `debug`, 1 for `info`, 2 (the default) for `warning`, 3 for
`error` and 4 for `critical`.
"""

import logging
import os

from cellnet import _checks, _messages

__all__ = ["critical", "debug", "error", "get_level", "get_log_config", "info", "warning"]

_LEVEL = _checks.choice("The environment", "GLOG_v", os.environ.get("GLOG_v") or "2", tuple("01234"))  # noqa: SIM112

_handler = logging.StreamHandler()
_handler.setFormatter(logging.Formatter("[%(levelname)s] %(asctime)s [%(pathname)s:%(lineno)d] %(message)s"))
_logger = logging.getLogger(__name__)
_logger.addHandler(_handler)
_logger.setLevel(logging.DEBUG + 10 * int(_LEVEL))
_logger.propagate = False

debug, info, warning, error, critical = _logger.debug, _logger.info, _logger.warning, _logger.error, _logger.critical


def get_level() -> str:
    """The value of ``GLOG_v``."""
    return _LEVEL


def get_log_config() -> dict[str, str]:
    """The logger's settings, under the names of MindSpore's environment variables."""
    return {"GLOG_v": _LEVEL, "GLOG_logtostderr": "1"}


__getattr__ = _messages.explain_lacking(__name__)
