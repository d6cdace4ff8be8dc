"""The current code plus schema and data migrations, as a later release would have. Select it with `--settings`."""
