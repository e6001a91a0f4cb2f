"""Networks from the time series of their nodes."""
