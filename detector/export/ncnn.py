"""ncnn's .param and .bin files, for phones and ARM boards. ncnn's own converter, pnnx, makes them from ONNX."""

import json
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from detector.errors import UserError, optional_module
from detector.export.base import Format, Request
from detector.files import write_json
from detector.inference.runtimes.base import INPUT, OUTPUTS
from detector.inference.runtimes.graph import body_graph, whole_graph
from detector.inference.runtimes.metadata import to_metadata

BLOB_NAMES = {"in0": INPUT, "out0": OUTPUTS[0], "out1": OUTPUTS[1]}  # pnnx's names, and ours


def write(request: Request, path: Path) -> None:
    """Write the .param file `path`, and beside it the .bin file of weights and a .json file of metadata."""
    pnnx = optional_module("pnnx", "format=ncnn", "ncnn pnnx")
    spec = request.network.spec
    model = whole_graph(body_graph(request.network), spec, pixels_as_floats=True)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        command = [pnnx.EXEC_PATH, "model.onnx", f"fp16={int(request.precision == 'fp16')}"]
        status = subprocess.run(command, cwd=folder, capture_output=True).returncode
        if status:
            raise UserError(f"pnnx cannot convert this network (status {status}). Export it in another format.")
        lines = (folder / "model.ncnn.param").read_text("utf-8").splitlines()
        renamed = (" ".join(BLOB_NAMES.get(word, word) for word in line.split()) for line in lines)
        path.write_text("".join(f"{line}\n" for line in renamed), "utf-8")
        shutil.move(folder / "model.ncnn.bin", path.with_suffix(".bin"))
    metadata = to_metadata(spec, request.precision)
    write_json(path.with_suffix(".json"), {key: json.loads(value) for key, value in metadata.items()})


FORMAT = Format((".param", ".bin", ".json"), "ncnn", ("fp16", "shape"), write, always_fixed=True)
