"""A subscriber of the daemon that tells a vehicle to go or to stop."""

from sapper.interlock.decision import Decision, evaluate_interlock
from sapper.interlock.state import InterlockState, SubscriptionUpdate, poll_subscription

__all__ = [
    "Decision",
    "InterlockState",
    "SubscriptionUpdate",
    "evaluate_interlock",
    "poll_subscription",
]
