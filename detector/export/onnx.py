"""What an exported ONNX file has beyond the network: named dimensions, metadata and, on request, NMS."""

import onnx
from onnx import TensorProto, helper, parser

from detector.boxes.voting import VOTED_ABOVE, VOTER_SHARE
from detector.inference.postprocess import Postprocess
from detector.inference.runtimes.metadata import to_metadata
from detector.model.spec import ModelSpec

DETECTIONS = "detections"  # [N, 7]: image in the batch, x1, y1, x2, y2, score, label
# `postprocess.select` without multi_label: each prior's best class, NMS by class, any vote, one class an object.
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
    {vote}
    as_one_class = Transpose <perm = [0, 2, 1]> (remaining)
    second_pass = NonMaxSuppression (placed, as_one_class, max_det, same_box_iou, conf)

    kept = Gather <axis = 1> (second_pass, image_and_prior)
    image_index = Gather <axis = 1> (second_pass, image_column)
    label_index = GatherND (best_label, kept)
    image = Cast <to = 1> (image_index)
    box = GatherND (placed, kept)
    score = GatherND (best, kept)
    label = Cast <to = 1> (label_index)
    detections = Concat <axis = 1> (image, box, score, label)
}}
"""
NO_VOTE = """
    placed = Identity (boxes)
    remaining = Identity (surviving)
"""
# `voting.voted`, and NMS by class again. Each survivor is a row, and each prior of its image a column.
VOTE = """
    voter_iou = Constant <value = float {{{voter_iou:.9f}}}> ()
    voter_share = Constant <value = float {{{voter_share:.9f}}}> ()
    voted_above = Constant <value = float {{{voted_above:.9f}}}> ()
    tiny = Constant <value = float {{1e-20}}> ()
    columns = Constant <value = int64[1] {{1}}> ()
    values = Constant <value = int64[1] {{2}}> ()
    image_and_class = Constant <value = int64[2] {{0, 1}}> ()

    own = GatherND (boxes, survivors)
    own_row = Unsqueeze (own, columns)
    own_image = Gather <axis = 1> (first_pass, image_column)
    voters = GatherND (boxes, own_image)
    own_low, own_high = Split <axis = 2> (own_row)
    low, high = Split <axis = 2> (voters)
    shared_low = Max (low, own_low)
    shared_high = Min (high, own_high)
    shared_span = Sub (shared_high, shared_low)
    shared_sides = Relu (shared_span)
    own_sides = Sub (own_high, own_low)
    sides = Sub (high, low)
    shared = ReduceProd <axes = [2], keepdims = 0> (shared_sides)
    own_area = ReduceProd <axes = [2], keepdims = 0> (own_sides)
    area = ReduceProd <axes = [2], keepdims = 0> (sides)
    both = Sum (area, own_area, tiny)
    union = Sub (both, shared)
    overlap = Div (shared, union)
    spare_overlap = Sub (overlap, voter_iou)
    by_overlap = Relu (spare_overlap)

    own_class = Gather <axis = 1> (first_pass, image_and_class)
    all_votes = Transpose <perm = [0, 2, 1]> (scores)
    votes = GatherND (all_votes, own_class)
    least_vote = Mul (survivor_scores, voter_share)
    spare_vote = Sub (votes, least_vote)
    by_score = Relu (spare_vote)
    is_voted = Greater (survivor_scores, voted_above)
    any_weights = Mul (by_overlap, by_score)
    flat_weights = Where (is_voted, any_weights, zero)
    weights = Unsqueeze (flat_weights, values)

    offsets = Sub (voters, own_row)
    pulls = Mul (offsets, weights)
    pull = ReduceSum <keepdims = 0> (pulls, columns)
    total = ReduceSum <keepdims = 0> (weights, columns)
    divisor = Max (total, tiny)
    shift = Div (pull, divisor)
    voted = Add (own, shift)
    placed = ScatterND (boxes, survivors, voted)

    surviving_best = Where (is_best, surviving, zero)
    surviving_by_class = Transpose <perm = [0, 2, 1]> (surviving_best)
    voted_pass = NonMaxSuppression (placed, surviving_by_class, max_det, iou, conf)
    apart = Gather <axis = 1> (voted_pass, image_and_prior)
    apart_scores = GatherND (best, apart)
    remaining = ScatterND (blank, apart, apart_scores)
"""


def finished(graph: bytes, spec: ModelSpec, nms: Postprocess | None) -> bytes:
    model = onnx.load_from_string(graph)
    shapes = {"boxes": ["batch", "priors", 4], "scores": ["batch", "priors", len(spec.classes)]}
    metadata = to_metadata(spec)
    if nms:
        model.graph.node.extend(parser.parse_graph(_nms_graph(nms, spec.voting)).node)
        shapes[DETECTIONS] = ["found", 7]
        metadata["nms"] = f'{{"conf": {nms.conf}, "nms_iou": {nms.nms_iou}, "max_det": {nms.max_det}}}'
    del model.graph.output[:]
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes)  # type: ignore[arg-type]
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _nms_graph(nms: Postprocess, voting: bool) -> str:
    vote = VOTE.format(voter_iou=nms.voter_iou, voter_share=VOTER_SHARE, voted_above=VOTED_ABOVE)
    thresholds = {"conf": nms.conf, "iou": nms.nms_iou, "same_box_iou": nms.same_box_iou}
    return NMS.format(**thresholds, max_det=nms.max_det, vote=vote if voting else NO_VOTE)
