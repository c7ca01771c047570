"""Follow objects from frame to frame with Norfair, so that each keeps one id.

Norfair predicts each object's centre with a Kalman filter, and pairs objects with detections, the closest first. We
say what "close" means for boxes. A new object gets an id only once it has been seen in a few frames, so that a false
detection in a single frame is not counted. Its first frames are held back until then, so that they get the id too.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import norfair
import numpy as np
from norfair.distances import Distance

from detector.boxes.nms import overlaps
from detector.inference.result import Result
from detector.media.videos import DEFAULT_FPS, Frame

MEMORY_SECONDS = 2.0  # an object keeps its id while it is hidden for up to this long
TRAIL_SECONDS = 2.0
CONFIRMATION_SECONDS, MAX_CONFIRMATION_FRAMES = 0.2, 3
MAX_HELD_FRAMES = 8
# How far a detection may lie from an object's predicted centre, in multiples of the object's size.
REACH = 0.75
NEW_REACH = 2.0  # after one sighting, the object's speed is still unknown
HIDDEN_REACH = 1.5  # reached after half of MEMORY_SECONDS out of sight
OTHER_CLASS_REACH = 0.5  # a model may waver between two classes for one object
SECOND_OPINION_IOU = 0.5  # or give it a box of each class at once
SIZE_DECAY = 0.95  # each frame. An object that slips behind another keeps its size for a while, though its box shrinks.
SIZE_COST, OTHER_CLASS_COST = 0.25, 0.5
NO_MATCH = 1e6


def tracked(results: Iterable[Result], one_video: bool) -> Iterator[Result]:
    """Give each detection in a video its object's id, counted from 1 in each video, and drop those of no object.

    Args:
        results: in the order of their frames.
        one_video: whether pictures that are not `Frame`s are the frames of one video, or stills to pass through.
    """

    def video_of(result: Result) -> tuple[str, float] | None:
        if isinstance(frame := result.picture, Frame):
            return frame.video, frame.fps / frame.step
        return ("", DEFAULT_FPS) if one_video else None

    for video, frames in groupby(results, video_of):
        follow = iter if video is None else _Tracker(fps=video[1]).follow
        yield from follow(frames)


class _Sighting(NamedTuple):
    """One detection, as it travels through Norfair."""

    step: int  # counts the frames that the tracker has seen
    row: int  # its index in the frame's result


@dataclass
class _Track:
    """What we keep about an object, beside Norfair's estimate of its position."""

    estimate: norfair.TrackedObject
    trail: deque[np.ndarray]
    size: np.ndarray = field(default_factory=lambda: np.zeros(2))  # width and height
    label: int = -1
    last_step: int = -1
    sightings: int = 0


class _HeldFrame(NamedTuple):
    result: Result
    tracks: dict[int, _Track]  # by row
    trails: dict[int, np.ndarray]


class _Tracker(Distance):
    """Tracks the objects of one video. It is also the distance function that Norfair calls."""

    def __init__(self, fps: float) -> None:
        self.confirmation = min(math.ceil(CONFIRMATION_SECONDS * fps), MAX_CONFIRMATION_FRAMES)
        self.memory = max(round(MEMORY_SECONDS * fps), self.confirmation + 1)
        self.trail_length = max(round(TRAIL_SECONDS * fps), 2)
        self.norfair = norfair.Tracker(
            "euclidean",
            distance_threshold=NO_MATCH,
            hit_counter_max=self.memory,
            initialization_delay=self.confirmation - 1,
            past_detections_length=0,
            # Speeds start unknown and then change slowly, which carries objects past each other where they cross.
            filter_factory=norfair.OptimizedKalmanFilterFactory(R=4, Q=0.02, pos_variance=4, vel_variance=100),
        )
        self.norfair.distance_function = self
        self.tracks: dict[int | None, _Track] = {}  # by Norfair's `initializing_id`, which every object has
        self.step = -1

    def follow(self, results: Iterable[Result]) -> Iterator[Result]:
        held: deque[_HeldFrame] = deque()
        for result in results:
            held.append(self._update(result))
            while held and (len(held) > MAX_HELD_FRAMES or not self._awaits_confirmation(held[0])):
                yield _with_ids(held.popleft())
        if self.step + 1 < self.confirmation:  # so short a video can confirm nothing
            for track in self.tracks.values():
                track.estimate.id = track.estimate.initializing_id
        yield from map(_with_ids, held)

    def _update(self, result: Result) -> _HeldFrame:
        self.step, self.result = self.step + 1, result
        self.centres = (result.boxes[:, :2] + result.boxes[:, 2:]).astype(float) / 2
        self.sizes = (result.boxes[:, 2:] - result.boxes[:, :2]).clip(min=1)
        self.norfair.update(
            [norfair.Detection(centre[None], data=_Sighting(self.step, row)) for row, centre in enumerate(self.centres)]
        )
        frame, known, self.tracks = _HeldFrame(result, {}, {}), self.tracks, {}
        for estimate in self.norfair.tracked_objects:
            track = known.get(estimate.initializing_id) or _Track(estimate, deque(maxlen=self.trail_length))
            self.tracks[estimate.initializing_id] = track
            step, row = estimate.last_detection.data
            if step == self.step:
                track.size = np.maximum(self.sizes[row], SIZE_DECAY * track.size)
                track.label, track.last_step = result.labels[row], step
                track.sightings += 1
                track.trail.append(self.centres[row])
                frame.tracks[row], frame.trails[row] = track, np.array(track.trail)
        return frame

    def _awaits_confirmation(self, frame: _HeldFrame) -> bool:
        estimates = (track.estimate for track in frame.tracks.values())
        return any(estimate.id is None and estimate.hit_counter_is_positive for estimate in estimates)

    def get_distances(self, objects: Sequence[norfair.TrackedObject], candidates: Sequence | None) -> np.ndarray:
        """Return the [detections, objects] cost of each pairing, which is `NO_MATCH` where it is implausible."""
        if not objects or not candidates:
            return np.empty((len(candidates or ()), len(objects)))
        rows = [candidate.data.row for candidate in candidates]
        tracks = [self.tracks[estimate.initializing_id] for estimate in objects]
        predicted = np.concatenate([estimate.estimate for estimate in objects])
        track_sizes, sizes = np.array([track.size for track in tracks]), self.sizes[rows, None]
        offsets = np.linalg.norm((self.centres[rows, None] - predicted) / np.maximum(track_sizes, sizes), axis=2)
        resizing = np.abs(np.log(sizes / track_sizes)).mean(axis=2)
        is_other_class = self.result.labels[rows, None] != [track.label for track in tracks]

        reach = np.array([self._reach(track, centre) for track, centre in zip(tracks, predicted, strict=True)])
        is_plausible = np.where(
            is_other_class, offsets + resizing < np.minimum(reach, OTHER_CLASS_REACH), offsets < reach
        )
        if objects[0].is_initializing:  # Norfair offers them the detections that no object with an id has taken
            is_plausible[self._second_opinions(rows)] = False
        costs = offsets + SIZE_COST * resizing + np.where(is_other_class, OTHER_CLASS_COST, 0)
        return np.where(is_plausible, costs, NO_MATCH)

    def _second_opinions(self, free_rows: list[int]) -> np.ndarray:
        """Return a mask of the free detections that show the same object as a taken or better one of another class."""
        boxes, labels, rows = self.result.boxes, self.result.labels, np.arange(len(self.result))
        comes_first = ~np.isin(rows, free_rows) | (rows < rows[free_rows, None])
        is_same_object = (overlaps(boxes[free_rows], boxes) > SECOND_OPINION_IOU) & (labels[free_rows, None] != labels)
        return (comes_first & is_same_object).any(axis=1)

    def _reach(self, track: _Track, predicted: np.ndarray) -> float:
        hidden_for = self.step - track.last_step - 1
        if not hidden_for:
            return NEW_REACH if track.sightings == 1 else REACH
        (x, y), (width, height) = predicted, self.result.size
        if not (0 <= x <= width and 0 <= y <= height):
            return 0  # it has left the picture, so whatever enters there is another object
        return REACH + (HIDDEN_REACH - REACH) * min(2 * hidden_for / self.memory, 1)


def _with_ids(frame: _HeldFrame) -> Result:
    rows = sorted(row for row, track in frame.tracks.items() if track.estimate.id is not None)
    ids = np.array([frame.tracks[row].estimate.id for row in rows], np.int64)
    return replace(frame.result[rows], tracks=ids, trails=tuple(frame.trails[row] for row in rows))
