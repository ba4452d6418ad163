"""The ordinary engine, run in step on every host, over rows that stay where they are."""
