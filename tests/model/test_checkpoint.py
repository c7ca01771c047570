import socket

import pytest
import torch
from msgspec.structs import replace

from detector.errors import UserError
from detector.model.checkpoint import FORMAT_VERSION, load_network, read_checkpoint, save_checkpoint
from tests.model.networks import IMAGES, small_spec, spec_of, trained


@pytest.fixture
def path(tmp_path):
    save_checkpoint(tmp_path / "best.ckpt", trained(small_spec()), {"global_step": 3})
    return tmp_path / "best.ckpt"


def rewrite(path, change):
    content = torch.load(path, weights_only=True)
    change(content)
    torch.save(content, path)


@pytest.mark.parametrize("backbone", [None, "mobilenetv3_small_050"])
def test_describes_itself_and_needs_no_download(backbone, tmp_path, monkeypatch):
    spec = spec_of(backbone, width=16, pretrained=True) if backbone else replace(small_spec(), conf=0.4, tile=512)
    save_checkpoint(tmp_path / "best.ckpt", network := trained(spec))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("went to the network"))
    loaded = load_network(tmp_path / "best.ckpt")
    assert loaded.spec == spec
    assert torch.equal(loaded(IMAGES), network(IMAGES))


def test_is_plain_data(path):
    assert torch.load(path, weights_only=True)["format_version"] == FORMAT_VERSION
    assert read_checkpoint(path)["global_step"] == 3


def test_a_pickled_call_is_not_made(path, tmp_path):
    class Call:
        def __reduce__(self):
            return (tmp_path / "called").touch, ()

    rewrite(path, lambda content: content.update(training=Call()))
    with pytest.raises(UserError, match="not a checkpoint"):
        load_network(path)
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"backbone": "local-dir:elsewhere"}, "no backbone"),
        ({"backbone": "os.getcwd"}, "no backbone"),
        ({"_target_": "os.getcwd"}, "damaged"),
        ({"layers": [{"type": "os.getcwd"}]}, "damaged"),
    ],
)
def test_the_spec_cannot_name_code(path, spec, message):
    rewrite(path, lambda content: content["spec"].update(spec))
    with pytest.raises(UserError, match=message):
        load_network(path)


def test_a_newer_format_is_refused(path):
    rewrite(path, lambda content: content.update(format_version=FORMAT_VERSION + 1))
    with pytest.raises(UserError, match="Upgrade"):
        load_network(path)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-500]),
    "a web page": lambda path: path.write_text("<html>Not found</html>"),
    "another program's": lambda path: torch.save({"state_dict": {}}, path),
    "a tensor": lambda path: torch.save(torch.ones(3), path),
    "no spec": lambda path: rewrite(path, lambda content: content.pop("spec")),
    "a weight missing": lambda path: rewrite(path, lambda content: content["weights"].popitem()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_in_one_line(path, damage):
    DAMAGE[damage](path)
    with pytest.raises(UserError, match=r"^.*best\.ckpt.*$"):
        load_network(path)
