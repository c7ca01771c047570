"""Hydra's flags, and the messages for keys and paths that cannot be used."""

import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import yaml

from detector import UserError
from detector.commands.config import CONF, compose, instantiated
from detector.commands.config.completion import suggestions
from detector.commands.config.composing import check_keys, default_config
from detector.commands.config.keys import SYNONYMS, all_keys
from detector.commands.main import COMMANDS, main
from detector.commands.saved_config import write_config


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        main(arguments)
        return capsys.readouterr().out

    return run


@pytest.fixture
def own_conf(tmp_path, monkeypatch):
    """Write a file into ./conf of an empty working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (file := tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    return write


@pytest.mark.parametrize("command", COMMANDS)
def test_cfg_shows_the_config_and_runs_nothing(command, printed, tmp_path):
    shown = yaml.safe_load(printed(command, f"out={tmp_path / 'out'}", "--cfg", "job"))
    assert shown == default_config(command) | {"out": str(tmp_path / "out")}
    assert not (tmp_path / "out").exists()


def test_cfg_selects_and_resolves(printed):
    logger = ("train", "out=here", "-c", "job", "--package", "logger.csv")
    assert "save_dir: ${out}" in printed(*logger)
    assert "save_dir: here" in printed(*logger, "--resolve")
    assert printed("train", "seed=3", "--cfg=job", "-p", "seed") == "3\n"
    assert yaml.safe_load(printed("predict", "--cfg", "hydra")).keys() == {"hydra"}
    assert yaml.safe_load(printed("train", "--cfg", "all", "--resolve")).keys() > {"hydra", "optim"}
    assert "download: voc" in printed("evaluate", "+experiment=voc", "--cfg", "job")


def test_cfg_shows_a_resumed_runs_own_config(printed, tmp_path):
    write_config(compose("train", ["seed=5", "epochs=3"]), tmp_path)
    shown = yaml.safe_load(printed("train", f"resume={tmp_path}", "epochs=9", "--cfg", "job", "--resolve"))
    assert (shown["seed"], shown["epochs"], shown["logger"]["csv"]["save_dir"]) == (5, 9, str(tmp_path))


def test_info_and_hydra_help(printed, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])  # Hydra prints through a handler that it adds
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    assert "model: resnet50" in printed("train", "model=resnet50", "--info", "defaults-tree")
    assert str(CONF) in printed("export", "--info")
    assert re.search(r"--multirun.*hydra/launcher: basic", printed("predict", "--hydra-help"), re.DOTALL)


def test_a_users_own_config_is_the_starting_point(own_conf, tmp_path, monkeypatch):
    own_conf("mine.yaml", "defaults: [train, _self_]\nepochs: 7\n")
    own_conf("bare.yaml", "epochs: 7\n")
    assert compose("train", ["--config-name", "mine", "model=yolov3"]).epochs == 7
    with pytest.raises(UserError, match=re.escape("defaults: [train, _self_]")):
        compose("train", ["-cn", "bare"])
    monkeypatch.chdir(tmp_path.parent)
    for flag in ("--config-dir", "--config-path"):
        assert compose("train", [flag, str(tmp_path / "conf"), "-cn", "mine.yaml"]).epochs == 7


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train +optim.momentun=0.9", "no key optim.momentun"),
        ("train +epoch=5", "Did you mean epochs?"),
        ("train ++model.widht=5", "Did you mean model.width?"),
        ("train +optim={rl:1}", "no key optim.rl"),
        ("train imgsz=640", "Did you mean size?"),
        ("train +batch=4", "Did you mean batch_size?"),
        ("train lr0=0.1", "Did you mean optim.lr?"),
        ("train lr=0.1", "Did you mean optim.lr?"),
        ("train device=0", "Did you mean trainer.devices?"),
        ("train patience=5", "callbacks.EarlyStopping,monitor:map"),
        ("train data=coco.yaml", "data.root=coco.yaml"),
        ("train model=best.ckpt", "weights=best.ckpt"),
        ("train augment.crop.trials=5", "write +augment.crop.trials="),
        ("train --batch-size 8", "Write batch_size=VALUE"),
        ("train --imgsz 8", "Did you mean size?"),
        ("train epochs = 3", "no spaces around"),
        (r"train out=a\${b}", "Choose another out="),
        ("train zzzz=1", "--help` lists the keys"),
        ("train seed=1,2", "adding -m"),
        ("train -m seed=1,2 +epoch=5", "Did you mean epochs?"),
        ("train hydra.run.dir=x", "with out="),
        ("train hydra.mode=MULTIRUN", "Add -m"),
        ("train --cfg", "expected one argument"),
        ("train --cfg job -p optin", "Did you mean optim?"),
        ("train --resolve", "go with --cfg"),
        ("train -cd nowhere", "no folder nowhere"),
        ("train -cn nothing", "no config file nothing.yaml"),
        ("train seed=???", "seed has no value"),
        ("predict model=best.ckpt", "Did you mean weights?"),
        ("predict iou=0.5", "Did you mean nms_iou?"),
        ("predict trainer.devices=2", "Did you mean device?"),
        ("predict -m conf=0.1,0.2", "Only train"),
        ("evaluate +splitt=val", "Did you mean split?"),
        ("export +augment.flip.p=1", "no key augment.flip.p"),
        ("predict source=${x}", "Cannot resolve source"),
        ("predict source=a${b", "For a literal"),
        ("export out=${out}", "Cannot resolve out"),
        ("inspect data.root=~nobody-has-this-name", "no such user"),
        ("train model.pretrained='~nobody-has-this-name/x'", "no such user"),
        ("export out=~nobody-has-this-name/x.onnx", "no such user"),
    ],
)
def test_a_mistake_ends_in_one_line(line, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=re.escape(advice)) as caught:
        main(line.split())
    assert "\n" not in str(caught.value)
    assert not any(tmp_path.iterdir())


def test_an_experiment_file_is_checked_too(own_conf):
    own_conf("experiment/mine.yaml", "# @package _global_\noptim: {weight_decy: 0}\n")
    for command in ("train", "evaluate"):
        with pytest.raises(UserError, match=r"Did you mean optim\.weight_decay"):
            compose(command, ["+experiment=mine"])


def test_a_key_that_another_refers_to_is_read():
    assert compose("train", ["+a=3", "+b=${a}", "epochs=${b}"]).epochs == 3
    assert compose("train", ["+optim.base=0.1", "optim.lr=${.base}"]).optim.lr == 0.1
    assert compose("train", ["+a=3", "epochs=${oc.select:a,5}"]).epochs == 3
    assert compose("train", ["out=runs/${hydra:runtime.choices.model}", "model=yolov3"]).out == "runs/yolov3"
    with pytest.raises(UserError, match=r"no key [ab]\."):
        compose("train", ["+a=3", "+b=${a}"])


@pytest.mark.parametrize("file", sorted(CONF.glob("experiment/*")) + sorted(CONF.glob("model/*")), ids=lambda f: f.stem)
def test_no_built_in_config_has_a_key_that_nothing_reads(file):
    choice = f"+experiment={file.stem}" if file.parent.name == "experiment" else f"model={file.stem}"
    check_keys("train", compose("train", [choice]))


def test_every_synonym_points_to_a_key():
    assert SYNONYMS.keys() <= {key for command in COMMANDS for key in all_keys(default_config(command))}


@pytest.mark.parametrize("name", ["${x}", "a${b", "[a,b]", "größe=1", "it's"])
def test_a_path_that_exists_is_taken_as_typed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    assert compose("inspect", [f"data.root={name}"]).data.root == name


def test_a_list_of_paths_needs_no_quotes():
    assert compose("inspect", ["data.root=[größe, my set,'a,b']"]).data.root == ["größe", "my set", "a,b"]


def test_composing_works_inside_a_users_own_hydra_program(own_conf, tmp_path):
    own_conf("theirs.yaml", "answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        assert compose("train", ["seed=1"]).seed == 1
        assert hydra.compose("theirs").answer == 42


def test_a_target_may_lie_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_own_module.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    assert instantiated({"_target_": "my_own_module.double", "x": 2}, "loss") == 4


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("detector ex", ["export"]),
        ("detector train opt", ["optim.", "optim="]),
        ("detector train -m seed=1,2 optim.l", ["optim.layer_decay=", "optim.lr="]),
        ("python scripts/train.py model=resnet5", ["model=resnet50"]),
        ("detector train +exp", ["+experiment="]),
        ("detector evaluate +experiment=voc_q", ["+experiment=voc_quick"]),
        ("python scripts/inspect_data.py data.ro", ["data.root="]),
        ("detector train model.spp=t", ["model.spp=true"]),
        ("detector predict source=ph", ["source=photos/"]),
        ("detector predict nonsense=1 sou", []),
    ],
)
def test_tab_completion(line, expected, tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    monkeypatch.chdir(tmp_path)
    assert suggestions(line, COMMANDS) == expected


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
def test_bash_completes_through_the_installed_function(printed):
    script = f"""{printed("-sc", "install=bash")}
    detector() {{ "{sys.executable}" -m detector "$@"; }}
    COMP_WORDBREAKS== COMP_LINE='detector train model=resnet5'; COMP_POINT=${{#COMP_LINE}}
    _detector_complete; echo "${{COMPREPLY[@]}}" """
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout == "resnet50\n"
