import os

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
