"""A search that stands in for scikit-learn's RandomizedSearchCV."""

from integrations.extras import needs_extra

with needs_extra("sklearn"):
    from integrations.sklearn.search_cv import TunerSearchCV

__all__ = ["TunerSearchCV"]
