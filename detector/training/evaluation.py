"""The validation, test and predict hooks of `DetectorModule`."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from msgspec.structs import replace

from detector.hardware import autocast_dtype, without_cudnn_tuning
from detector.inference.batches import PictureBatch
from detector.inference.detector import Detector
from detector.inference.pipeline import detect_prepared
from detector.inference.postprocess import Postprocess
from detector.inference.result import Result
from detector.inference.scoring import for_scoring
from detector.metrics.detection import DetectionScores
from detector.model.network import Network


class EvaluationHooks(LightningModule):
    """Runs the `ema` network through the same code as `Detector.predict`, and logs its mAP."""

    ema: Network
    metric: DetectionScores

    def on_validation_epoch_start(self) -> None:
        self._start_scoring(self.trainer.val_dataloaders)

    def on_test_epoch_start(self) -> None:
        self._start_scoring(self.trainer.test_dataloaders)

    def on_predict_epoch_start(self) -> None:
        self._detector: Any = Detector.from_network(self.ema, autocast_dtype(self.trainer.precision))

    def validation_step(self, batch: PictureBatch, batch_idx: int) -> Any:
        """Add a batch's detections to the metric. Return them as `predict_step` does, but down to a very low score."""
        results = self._detect(batch, self._scoring)
        self.metric.update(batch.indices, results)
        return [_as_tensors(result) for result in results]

    def test_step(self, batch: PictureBatch, batch_idx: int) -> Any:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0) -> list[dict[str, Any]]:
        """Return each picture's `boxes` (xyxy, in its own pixels), `scores` and `labels`, and the `picture` itself.

        Args:
            batch: A batch of the data module, or a list of the paths or arrays that `Detector.predict` takes.
        """
        return [_as_tensors(result) for result in self._detect(batch, Postprocess(self.ema.spec.conf))]

    def on_validation_epoch_end(self) -> None:
        scores = self.metric.compute()  # this gathers the detections of all ranks
        self.log("map", scores["map"], prog_bar=True, sync_dist=True)
        self.log_dict({key: value for key, value in scores.items() if key != "map"}, sync_dist=True)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            *_, all_scores = self.metric.latest
            self.ema.spec = replace(self.ema.spec, conf=all_scores.best_conf)  # the saved model's default threshold
        self._detector = None

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def on_predict_epoch_end(self) -> None:
        self._detector = None

    def _start_scoring(self, loader: Any) -> None:
        if self.trainer.world_size > 1:  # each rank has its own BatchNorm statistics, and the first rank's are saved
            for buffer in self.ema.buffers():
                torch.distributed.broadcast(buffer, src=0)
        self.on_predict_epoch_start()
        self._scoring = for_scoring(loader.dataset.records)
        self.metric.start(loader.dataset.records, self.ema.spec.classes)

    def _detect(self, batch: Any, settings: Postprocess) -> list[Result]:
        # The runtime chooses its own precision, and the pictures have too many shapes for cuDNN to tune itself to each.
        with torch.autocast(self.device.type, enabled=False), without_cudnn_tuning():
            if isinstance(batch, PictureBatch):
                return detect_prepared(batch.pictures, self.ema.spec, self._detector.runtime, settings)
            return self._detector.predict(list(batch))


def _as_tensors(result: Result) -> dict[str, Any]:
    tensors = {key: torch.tensor(getattr(result, key)) for key in ("boxes", "scores", "labels")}
    return tensors | {"picture": result.picture}
