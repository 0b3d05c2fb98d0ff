"""The search for fast configs, and the store of winners."""
