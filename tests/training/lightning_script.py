"""The Lightning example of the manual, on a small model: `python lightning_script.py DATA OUT DEVICES`."""

import json
import sys
from pathlib import Path

import lightning as L
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from detector import DetectionDataModule, Detector, DetectorModule


def main(root, out, devices):
    L.seed_everything(0)
    data = DetectionDataModule(root, size=96, batch_size=6)
    module = DetectorModule.for_data(data, model={"backbone": "test_resnet", "pretrained": False, "width": 16})
    best = ModelCheckpoint(monitor="map", mode="max")
    callbacks = [best, EarlyStopping("map", mode="max", patience=10)]
    trainer = L.Trainer(max_epochs=6, callbacks=callbacks, accelerator="cpu", devices=devices, default_root_dir=out)
    trainer.fit(module, datamodule=data)
    steps = trainer.global_step
    [validated] = trainer.validate(module, datamodule=data, ckpt_path="best")
    [tested] = trainer.test(module, datamodule=data)
    predicted = trainer.predict(module, datamodule=data)
    if trainer.is_global_zero:
        DetectorModule.load_from_checkpoint(best.best_model_path)
        classes = Detector.load(best.best_model_path, runtime="torch").classes
        result = {"steps": steps, "best": best.best_model_score.item(), "validated": validated, "tested": tested}
        result |= {"predicted": sum(map(len, predicted)), "classes": classes, "file": best.best_model_path}
        Path(out, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
