"""Code shared by the framework adapters: keys for tool calls, conversation context, gating and resumption."""
