# Lightning callbacks, called from top to bottom. Add any other, for example with
#   +callbacks.early_stopping={_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:map,mode:max}
time_budget: # keeps the clock, and ends the run within `minutes`
  _target_: detector.training.callbacks.TimeBudget
  minutes: ${minutes}
ema: # averages the weights; see optim.ema_share
  _target_: detector.training.callbacks.EMA
history: # logs the time, learning rate and input size, and keeps the rows for the report's plots
  _target_: detector.training.callbacks.History
best_model: # writes best.ckpt
  _target_: detector.training.callbacks.BestModel
  dirpath: ${out}
stop_on_signal: # writes last.ckpt and stops, on Ctrl-C or SIGTERM
  _target_: detector.training.callbacks.StopOnSignal
  dirpath: ${out}
last_checkpoint: # writes last.ckpt as the run goes
  _target_: detector.training.callbacks.LastCheckpoint
  dirpath: ${out}
  minutes: ${save_minutes}
