"""A callback of your own. From this folder:

detector train data.root=my_photos '+callbacks.good_enough={_target_:custom_callback.StopWhenGoodEnough,goal:0.9}'
"""

from lightning.pytorch import Callback


class StopWhenGoodEnough(Callback):
    """Ends training once the validation score named by `monitor` reaches `goal`."""

    def __init__(self, goal, monitor="map_50"):
        self.goal = goal
        self.monitor = monitor  # `detector train` validates after every epoch when a callback has this attribute

    def on_validation_end(self, trainer, module):
        # The scores cover the images of all ranks, so every rank comes to the same decision.
        if not trainer.sanity_checking and trainer.callback_metrics[self.monitor] >= self.goal:
            trainer.should_stop = True
