"""What each node was built from; run history; locks."""
