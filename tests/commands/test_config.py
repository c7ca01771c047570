import re
import shlex
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from detector import UserError, train
from detector.commands.assembly.rules import RunConfig
from detector.commands.augmentation import pipelines
from detector.commands.config import CONF, compose, instantiated, typed
from detector.commands.config.arguments import split_arguments
from detector.commands.main import COMMANDS, main
from detector.data.loader import LoaderConfig
from detector.loss import LossConfig, with_defaults
from detector.model.architectures import ModelConfig
from detector.training.choosing import completed
from detector.training.schedules import OptimConfig
from detector.training.starting import Start

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CHOICES = [
    f"{'+' * (group in ('experiment', 'sweep'))}{group}={file.stem}"
    for group in ("model", "assigner", "augment", "loss", "optim", "logger", "experiment", "sweep")
    for file in sorted((CONF / group).glob("*.yaml"))
]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_and_is_valid(choice):
    cfg = compose("train", [choice])
    cfg.model.merge_with(completed(cfg.model))
    cfg.loss.merge_with(with_defaults(cfg.loss))
    cfg.optim.merge_with(Start(cfg.model.width, pretrained=True).optim())
    for kind, node in ((ModelConfig, cfg.model), (LossConfig, cfg.loss), (OptimConfig, cfg.optim)):
        assert vars(typed(kind, node)).keys() == node.keys() - {"_target_"}  # no key is unknown, and none is dead
    typed(RunConfig, cfg), typed(LoaderConfig, cfg.data), instantiated(cfg.assigner, ""), pipelines(cfg.augment)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_use_only_keys_that_exist(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    pattern = rf"^(?:[^\s`]*detector |[^\s`]*python scripts/)({'|'.join(COMMANDS)})(?:\.py)? (.*)$"
    for command, line in re.findall(pattern, text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        if "-m" in words:  # one job of the sweep
            words = [word.split(",")[0] for word in words if word != "-m" and "(" not in word]
        _, overrides = split_arguments(words)
        compose(command, [word for word in overrides if "=my_experiment" not in word])
    configs = [compose(command, []) for command in COMMANDS]
    for key in re.findall(r"`((?:data|model|loss|optim|augment|assigner)\.[a-z_.0-9]+)[=`]", text):
        if not re.search(r"\.(yaml|onnx|xml|bin|weights|cfg|names|py)$", key):
            assert any(OmegaConf.select(cfg, key, default=...) is not ... for cfg in configs), key


@pytest.mark.parametrize("command", COMMANDS)
def test_help_opens_with_examples(command, capsys):
    main([command, "--help"])
    assert f"  detector {command} " in "".join(capsys.readouterr().out.splitlines(keepends=True)[:4])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("epoch=3", "Did you mean epochs?"),
        ("optim.lrr=3", "Did you mean optim.lr?"),
        ("model=resnet81", "Did you mean resnet18?"),
        ("+experiment=vocc", "Did you mean voc?"),
        ("experiment=voc", "with a plus sign"),
        ("loss.box=ciuo", "Did you mean ciou?"),
        ("trainer.device=2", "Did you mean devices?"),
        ("model.backbone=resnet188", "Did you mean resnet18?"),
        ("minutes=-1", "Bad value for minutes"),
        ("size=100", "multiple of 32"),
        ("tile=8", "at least 32"),
        ("logger=null", "logger=[]"),
        ("trainer.max_epochs=0", "Give 1 or more"),
        ("photos", "key=value"),
    ],
)
def test_a_mistake_gets_the_way_out(quick, tmp_path, mistake, advice):
    with pytest.raises(UserError, match=re.escape(advice)):
        train(*quick, f"out={tmp_path / 'run'}", mistake)
    assert not (tmp_path / "run").exists()


def test_other_commands_take_an_experiments_data():
    data = compose("evaluate", ["+experiment=voc", "data.val_share=0.3"]).data
    assert (data.download, data.train_split, data.val_share) == ("voc", "trainval", 0.3)


def test_a_users_own_experiment_is_found_in_their_folder(tmp_path, monkeypatch):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text("# @package _global_\ndefaults: [voc, _self_]\nepochs: 7\n")
    assert compose("train", ["+experiment=mine", "--config-dir", str(tmp_path / "conf")]).epochs == 7
    monkeypatch.chdir(tmp_path)
    assert compose("train", ["+experiment=mine"]).model.backbone == "darknet53"
