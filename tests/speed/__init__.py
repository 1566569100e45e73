"""Speed levers change nothing but speed. Nothing here is timed."""
