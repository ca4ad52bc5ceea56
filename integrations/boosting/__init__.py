"""What `integrations.lightgbm.tune` and `integrations.xgboost.tune` share."""
