"""Exponents, bifurcations and collapse of any flow or map."""
