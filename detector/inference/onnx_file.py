"""What an exported ONNX file has beyond the network: named dimensions, metadata and, on request, NMS."""

import onnx
from onnx import TensorProto, helper, parser

from detector.inference.metadata import to_metadata
from detector.inference.postprocess import SAME_BOX_IOU, Postprocess
from detector.model.spec import ModelSpec

DETECTIONS = "detections"  # [N, 7]: image in the batch, x1, y1, x2, y2, score, label
# `postprocess.select` without multi_label: each prior's best class, NMS by class, then one class for each object.
NMS = """
nms (float[B, P, 4] boxes, float[B, P, C] scores) => (float[N, 7] detections) {{
    conf = Constant <value = float[1] {{{conf:.9f}}}> ()
    iou = Constant <value = float[1] {{{iou:.9f}}}> ()
    same_box_iou = Constant <value = float[1] {{{same_box_iou:.9f}}}> ()
    max_det = Constant <value = int64[1] {{{max_det}}}> ()
    zero = Constant <value = float {{0.0}}> ()
    image_column = Constant <value = int64[1] {{0}}> ()
    image_and_prior = Constant <value = int64[2] {{0, 2}}> ()

    best = ReduceMax <axes = [2]> (scores)
    best_label = ArgMax <axis = 2> (scores)
    is_best = Equal (scores, best)
    best_only = Where (is_best, scores, zero)
    by_class = Transpose <perm = [0, 2, 1]> (best_only)
    first_pass = NonMaxSuppression (boxes, by_class, max_det, iou, conf)

    survivors = Gather <axis = 1> (first_pass, image_and_prior)
    survivor_scores = GatherND (best, survivors)
    blank = Mul (best, zero)
    surviving = ScatterND (blank, survivors, survivor_scores)
    as_one_class = Transpose <perm = [0, 2, 1]> (surviving)
    second_pass = NonMaxSuppression (boxes, as_one_class, max_det, same_box_iou, conf)

    kept = Gather <axis = 1> (second_pass, image_and_prior)
    image_index = Gather <axis = 1> (second_pass, image_column)
    label_index = GatherND (best_label, kept)
    image = Cast <to = 1> (image_index)
    box = GatherND (boxes, kept)
    score = GatherND (best, kept)
    label = Cast <to = 1> (label_index)
    detections = Concat <axis = 1> (image, box, score, label)
}}
"""


def finished(graph: bytes, spec: ModelSpec, nms: Postprocess | None) -> bytes:
    model = onnx.load_from_string(graph)
    shapes = {"boxes": ["batch", "priors", 4], "scores": ["batch", "priors", len(spec.classes)]}
    metadata = to_metadata(spec)
    if nms:
        same_box_iou = max(SAME_BOX_IOU, nms.nms_iou)
        text = NMS.format(conf=nms.conf, iou=nms.nms_iou, same_box_iou=same_box_iou, max_det=nms.max_det)
        model.graph.node.extend(parser.parse_graph(text).node)
        shapes[DETECTIONS] = ["found", 7]
        metadata["nms"] = f'{{"conf": {nms.conf}, "nms_iou": {nms.nms_iou}, "max_det": {nms.max_det}}}'
    del model.graph.output[:]
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes)  # type: ignore[arg-type]
    helper.set_model_props(model, metadata)
    return model.SerializeToString()
