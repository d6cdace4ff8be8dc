"""Shift the wall clock of a Python process by SAYSO_TEST_CLOCK_OFFSET seconds. Loaded through PYTHONPATH."""

import os
import time

import time_machine

time_machine.travel(time.time() + float(os.environ["SAYSO_TEST_CLOCK_OFFSET"])).start()
