"""An agent that waits for a decision, in a process that a test can kill. Arguments: FRAMEWORK RUN."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import sayso
from frameworks import load_framework

name, run = sys.argv[1:]
framework = load_framework(name)
with sayso.run(run):
    framework.run(
        framework.create_agent([("allowed", {"order": run, "amount": 1})], [("pay", {"order": run, "amount": 2})])
    )
