"""Derive who approves what at each amount, by running hypothetical payments through evaluation and routing."""
