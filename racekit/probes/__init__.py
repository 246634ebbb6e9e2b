"""Probes watch libraries and emit events. They decide nothing."""
