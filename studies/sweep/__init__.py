"""Estimating many points of a design space, on this machine or on a cluster."""
