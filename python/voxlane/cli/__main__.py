"""`python -m voxlane.cli`."""

import sys

from voxlane.cli import main

sys.exit(main())
