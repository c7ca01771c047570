import json
from pathlib import Path

import pytest

from detector import Detector
from tests.manual import readers_files, readers_folder, run_code

__all__ = ["readers_files", "readers_folder"]

NOTEBOOK = Path(__file__).parents[2] / "examples/photos_to_export.ipynb"


@pytest.mark.usefixtures("readers_folder")
def test_the_notebook_goes_from_photos_to_an_export():
    namespace = {"__name__": "__main__"}
    for cell in json.loads(NOTEBOOK.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            run_code("".join(cell["source"]), f"{NOTEBOOK.name}, {cell['id']}", namespace)
    assert Detector.load("runs/notebook-1/model.onnx").classes == ("circle", "square", "triangle")
    assert namespace["again"].size == namespace["found"].size == (96, 96)
