import subprocess
import sys
from pathlib import Path

import pytest

from detector.errors import UserError
from detector.files import new_folder

HOLDER = """
import sys
from pathlib import Path
from detector.files import new_folder
print(new_folder(Path(sys.argv[1]), "test"), flush=True)
input()
"""


@pytest.mark.parametrize("exists", [False, True])
def test_an_empty_folder_belongs_to_one_run_until_that_ends(tmp_path, exists):
    out = tmp_path if exists else tmp_path / "a" / "out"
    with subprocess.Popen([sys.executable, "-c", HOLDER, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        with pytest.raises(UserError, match="Another run"):
            new_folder(out, "test")
        other.kill()
    assert new_folder(out, "test") == out
    assert new_folder(out, "test") == out  # a second attempt, after one that wrote nothing


def test_results_are_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [new_folder(None, "test") for _ in range(2)] == [Path("runs/test-1"), Path("runs/test-2")]
    Path("runs/test-1/result").touch()
    for taken in ("runs/test-1", "runs/test-1/result"):
        with pytest.raises(UserError, match="never overwritten"):
            new_folder(Path(taken), "test")
