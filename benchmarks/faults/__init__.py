"""Fault injection: agents pay into an independent ledger while every component is killed at random."""
