"""NMS and box voting as ONNX nodes, for `nms=true`. Every node here means the same in opsets 17 and 18."""

from onnx import ModelProto, TensorProto, helper, parser

from detector.boxes.voting import VOTED_ABOVE, VOTER_SHARE, lowest_voter
from detector.inference.postprocess import Postprocess

DETECTIONS = "detections"  # [N, 7]: image in the batch, x1, y1, x2, y2, score, label
# The steps of `postprocess.select` without multi_label: take each prior's best class, run NMS within each class,
# vote if the model does, and run NMS across classes, so that an object is reported with one class only.
NMS = """
nms (float[B, P, 4] boxes, float[B, P, C] scores) => (float[N, 7] detections) {{
    conf = Constant <value = float[1] {{{conf:.9f}}}> ()
    iou = Constant <value = float[1] {{{iou:.9f}}}> ()
    same_box_iou = Constant <value = float[1] {{{same_box_iou:.9f}}}> ()
    max_det = Constant <value = int64[1] {{{max_det}}}> ()
    zero = Constant <value = float {{0.0}}> ()
    image_column = Constant <value = int64[1] {{0}}> ()
    image_and_prior = Constant <value = int64[2] {{0, 2}}> ()

    best_label = ArgMax <axis = 2> (scores)
    best = GatherElements <axis = 2> (scores, best_label)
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
# The steps of `voting.voted`, then NMS within each class again. In the matrices, each box that survived the first NMS
# is a row, and each prior that scores enough to vote is a column.
VOTE = """
    voter_iou = Constant <value = float {{{voter_iou:.9f}}}> ()
    voter_fraction = Constant <value = float {{{voter_fraction:.9f}}}> ()
    voted_above = Constant <value = float {{{voted_above:.9f}}}> ()
    tiny = Constant <value = float {{1e-20}}> ()
    columns = Constant <value = int64[1] {{1}}> ()
    values = Constant <value = int64[1] {{2}}> ()
    two_corners = Constant <value = int64[2] {{2, 2}}> ()
    x = Constant <value = int64 {{0}}> ()
    y = Constant <value = int64 {{1}}> ()
    image_and_class = Constant <value = int64[2] {{0, 1}}> ()
    lowest_score = Constant <value = float {{{lowest_score:.9f}}}> ()
    image_and_value = Constant <value = int64[2] {{0, 2}}> ()

    is_high = Greater (best, lowest_score)
    high_count = Cast <to = 1> (is_high)
    high_in_any_image = ReduceSum <keepdims = 0> (high_count, image_and_value)
    high_row = NonZero (high_in_any_image)
    high_priors = Squeeze (high_row, image_column)
    high_boxes = Gather <axis = 1> (boxes, high_priors)
    high_scores = Gather <axis = 1> (scores, high_priors)

    own = GatherND (boxes, survivors)
    own_row = Unsqueeze (own, columns)
    own_image = Gather <axis = 1> (first_pass, image_column)
    voters = GatherND (high_boxes, own_image)
    own_low, own_high = Split <axis = 2> (own_row, two_corners)
    low, high = Split <axis = 2> (voters, two_corners)
    shared_low = Max (low, own_low)
    shared_high = Min (high, own_high)
    shared_span = Sub (shared_high, shared_low)
    shared_sides = Relu (shared_span)
    own_sides = Sub (own_high, own_low)
    sides = Sub (high, low)
    shared_width = Gather <axis = 2> (shared_sides, x)
    shared_height = Gather <axis = 2> (shared_sides, y)
    shared = Mul (shared_width, shared_height)
    own_width = Gather <axis = 2> (own_sides, x)
    own_height = Gather <axis = 2> (own_sides, y)
    own_area = Mul (own_width, own_height)
    voter_width = Gather <axis = 2> (sides, x)
    voter_height = Gather <axis = 2> (sides, y)
    area = Mul (voter_width, voter_height)
    both = Sum (area, own_area, tiny)
    union = Sub (both, shared)
    overlap = Div (shared, union)
    spare_overlap = Sub (overlap, voter_iou)
    by_overlap = Relu (spare_overlap)

    own_class = Gather <axis = 1> (first_pass, image_and_class)
    all_votes = Transpose <perm = [0, 2, 1]> (high_scores)
    votes = GatherND (all_votes, own_class)
    least_vote = Mul (survivor_scores, voter_fraction)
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


def add_nms(model: ModelProto, settings: Postprocess, voting: bool) -> None:
    """Give a graph that has `boxes` and `scores` the further output `detections`. `settings.conf` is a number."""
    assert settings.conf is not None
    lowest_score = min(settings.conf, lowest_voter(settings.conf))
    vote = VOTE.format(
        lowest_score=lowest_score, voter_iou=settings.voter_iou, voter_fraction=VOTER_SHARE, voted_above=VOTED_ABOVE
    )
    thresholds = {"conf": settings.conf, "iou": settings.nms_iou, "same_box_iou": settings.same_box_iou}
    text = NMS.format(**thresholds, max_det=settings.max_det, vote=vote if voting else NO_VOTE)
    model.graph.node.extend(parser.parse_graph(text).node)
    model.graph.output.append(helper.make_tensor_value_info(DETECTIONS, TensorProto.FLOAT, ["found", 7]))
