"""Plans the edits that make a scan's enqueues wait for their commits, and writes them."""

from racekit.scan.fixing.planning import Plan, plan
from racekit.scan.fixing.results import Fix, Left, Replacement, Written

__all__ = ["Fix", "Left", "Plan", "Replacement", "Written", "plan"]
