# Needs the mlflow extra.
mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  experiment_name: detector
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,sqlite:///mlflow.db}
