"""Echo-state networks, for systems that have no sparse equations."""
