"""What users call."""

import sys

from .released_paths import ReleasedPaths

sys.meta_path.append(ReleasedPaths())
