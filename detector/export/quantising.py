"""int8 weights and activations for OpenVINO, through NNCF."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import openvino as ov

from detector.errors import UserError


def quantised(model: ov.Model, views: Sequence[np.ndarray]) -> ov.Model:
    """Choose each layer's range from what it sees on `views`, each [H, W, 3] uint8."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF makes it look for CUDA
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):  # NNCF draws its own progress bars
        try:
            import nncf
        except ImportError as error:
            raise UserError("int8 needs NNCF. Install it with: pip install nncf") from error
        nncf.set_log_level(logging.ERROR)
        return nncf.quantize(
            model,
            nncf.Dataset([view[None] for view in views]),
            preset=nncf.QuantizationPreset.MIXED,  # a leaky activation's range is far from symmetric
            subset_size=len(views),
            ignored_scope=nncf.IgnoredScope(names=_tail(model), validate=False),
        )


def _tail(model: ov.Model) -> list[str]:
    """The last convolutions and all that follows: 256 levels are too few for a box."""
    names, stack = set(), list(model.get_results())
    while stack:
        if (name := (node := stack.pop()).get_friendly_name()) not in names:
            names.add(name)
            if node.get_type_name() not in ("Convolution", "ShapeOf"):
                stack += [value.get_node() for value in node.input_values()]
    return sorted(names)
