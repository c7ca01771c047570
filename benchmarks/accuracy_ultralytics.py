"""One Ultralytics run for accuracy.py, in the peers' Python. Its one argument is the job, as JSON."""

import json
import os
import sys
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
os.environ["OMP_NUM_THREADS"] = str(CORES)  # Ultralytics would otherwise use one thread

import timm  # noqa: E402
import torch  # noqa: E402
import yaml  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402
from ultralytics.models.yolo.detect import DetectionTrainer  # noqa: E402
from ultralytics.utils import torch_utils  # noqa: E402

STAGES = ["0.m.0", "0.m.1", "0.m.4", "0.m.5", "0.m.6", "0.m.7"]  # the stem's two layers, then ResNet's four stages


def resnet18(folder: Path) -> str:
    """Write a model file that puts Ultralytics' neck blocks and head, at YOLO11n's widths, on ResNet-18."""
    taps = [[0, 1, "Index", [channels, place]] for channels, place in ((128, 6), (256, 7), (512, 8))]
    head = [[-1, 1, "SPPF", [256, 5]]]
    for tap, width in ((2, 128), (1, 64)):
        head += [[-1, 1, "nn.Upsample", [None, 2, "nearest"]], [[-1, tap], 1, "Concat", [1]], [-1, 1, "C3k2", [width]]]
    for earlier, width in ((7, 128), (4, 256)):
        head += [[-1, 1, "Conv", [width // 2, 3, 2]], [[-1, earlier], 1, "Concat", [1]], [-1, 1, "C3k2", [width]]]
    backbone = [[-1, 1, "TorchVision", [512, "resnet18", None, True, 2, True]], *taps]
    file = folder / "resnet18.yaml"
    file.write_text(
        yaml.safe_dump({"nc": 1, "backbone": backbone, "head": [*head, [[10, 13, 16], 1, "Detect", ["nc"]]]})
    )
    return str(file)


def main(job: dict) -> None:
    settings.update(sync=False)
    torch_utils.NUM_THREADS = CORES
    torch.set_num_threads(CORES)
    out, pretrained = Path(job["out"]), job["model"] == "resnet18"

    class Trainer(DetectionTrainer):
        def get_model(self, *args, **kwargs):
            model = super().get_model(*args, **kwargs)
            if pretrained:
                source = timm.create_model(job["imagenet"], pretrained=True)
                for own, theirs in zip(model.model[0].m, source.children(), strict=False):
                    own.load_state_dict(theirs.state_dict())
            return model

        def validate(self):  # even with val=False it validates once, which would take from its training time
            return {}, 0.0

        def final_eval(self):
            pass

    model = YOLO(resnet18(out) if pretrained else "yolo11n.yaml")
    short_run = {"optimizer": "AdamW", "nbs": job["batch"], "warmup_epochs": 0, "close_mosaic": 0, "cache": "ram"}
    model.train(
        trainer=Trainer, data=job["data"], time=job["minutes"] / 60, imgsz=job["size"], batch=job["batch"],
        lr0=job["lr"], freeze=STAGES[: job["freeze"] + 1] if job["freeze"] else None, seed=job["seed"],
        val=False, plots=False, amp=torch.cuda.is_available(), project=str(out), name="run", **short_run,
    )  # fmt: skip
    model = YOLO(out / "run/weights/last.pt")
    for split, file in job["annotations"].items():
        document, results = json.loads(Path(file).read_text()), []
        for image in document["images"]:
            [found] = model.predict(image["path"], imgsz=job["size"], conf=0.001, verbose=False)
            for x1, y1, x2, y2, score, label in found.boxes.data.tolist():
                place = {"image_id": image["id"], "category_id": document["categories"][int(label)]["id"]}
                results.append(place | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        (out / f"{split}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
