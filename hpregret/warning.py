"""Warnings that point at the user's own line."""

import contextlib
import os
import sys
import traceback
import warnings

_NOT_THE_CALLER = os.path.dirname(__file__) + os.sep, contextlib.__file__


def warn(message: str, category: type[Warning]) -> None:
    frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    level = next((n for n, file in enumerate(frames) if not file.startswith(_NOT_THE_CALLER)), 0)
    warnings.warn(message, category, stacklevel=level + 2)
