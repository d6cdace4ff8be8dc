"""Dual control: a configuration change made in the admin needs a second person, unless it only tightens."""
