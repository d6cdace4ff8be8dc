from audit.admin import events, insights, legal_holds  # noqa: F401  # Each registers its ModelAdmin.
