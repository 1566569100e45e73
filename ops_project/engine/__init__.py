"""One run: observe, plan, gate, record."""
