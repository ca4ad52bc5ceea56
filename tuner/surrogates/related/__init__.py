"""What related runs say about the present problem."""

from tuner.surrogates.related.knowledge import Knowledge

__all__ = ["Knowledge"]
