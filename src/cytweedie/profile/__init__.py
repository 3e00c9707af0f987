"""The search over p, its result and its plot."""
