"""Real TRL runs on a tiny model, healthy and with planted faults, and how often the diagnosis is right about them."""
