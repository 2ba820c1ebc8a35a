"""The wall clock. Tests replace `now`, so that they need not sleep."""

import time

now = time.time
