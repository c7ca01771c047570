"""Follow objects from frame to frame with Norfair, so that each keeps one id.

Norfair predicts each object's centre with a Kalman filter, and pairs objects with detections, the closest first. We
say what "close" means for boxes. A new object gets an id only once it has been seen in a few frames, so that a false
detection in a single frame is not counted. Its first frames are held back until then, so that they get the id too.

Two things would otherwise count an object twice. As it slips behind another, its box shrinks and seems to slow down, so
we also look for it on the course that it had in full view. And where objects meet, a model often puts a box on both.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import NamedTuple

import norfair
import numpy as np
from norfair.distances import Distance

from detector.boxes.nms import overlaps
from detector.inference.result import Result
from detector.media.videos import DEFAULT_FPS, Frame

MEMORY_SECONDS = 2.0  # an object keeps its id while it is hidden for up to this long
TRAIL_SECONDS = 2.0  # the sightings of this long also give an object's size and course
CONFIRMATION_SECONDS, MAX_CONFIRMATION_FRAMES = 0.2, 3
MAX_HELD_FRAMES = 8
# How far a detection may lie from an object's predicted centre, in multiples of the object's size.
REACH = 0.75
NEW_REACH = 2.0  # after one sighting, the object's speed is still unknown
HIDDEN_REACH = 1.5  # reached after half of MEMORY_SECONDS out of sight
OTHER_CLASS_REACH = 0.5  # for a detection of another class, since a model may waver between two
# A model may also take the visible part of an object for another class. Such a box has this fraction of its area
# inside the object's, and a side of at least this fraction of the object's.
PART_INSIDE, PART_SIDE = 0.4, 0.6
SECOND_OPINION_IOU = 0.5  # boxes of two classes that overlap more show one object
# A blend is a box across several objects. They cover this fraction of it together, and this fraction each.
BLEND_COVER, BLEND_PART = 0.5, 0.1
SIZE_QUANTILE = 0.75  # an object's size is this quantile of its latest boxes, since partly hidden ones are too small
FULL_VIEW_TOLERANCE = 0.15  # a box shows its whole object if both sides are within this fraction of the object's size
COURSE_SIGHTINGS = 25  # an object's speed is measured over so many sightings in full view
# What a change of size, another class and a low score add to the cost of a pairing, which starts as its distance.
SIZE_COST, OTHER_CLASS_COST, DOUBT_COST = 0.25, 0.5, 1.0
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


class _Track:
    """What we keep about an object, beside Norfair's estimate of its position."""

    def __init__(self, estimate: norfair.TrackedObject, trail_length: int) -> None:
        self.estimate, self.trail_length = estimate, trail_length
        self.steps = np.empty(0, int)  # of the latest sightings
        self.centres, self.sizes = np.empty((0, 2)), np.empty((0, 2))
        self.size = np.zeros(2)  # the width and height in full view
        self.label, self.score = -1, 0.0
        self.id: int | None = None  # given once the object is confirmed
        self._start, self._velocity = np.zeros(2), np.zeros(2)  # the course: its centre at step 0, and pixels a step

    def add(self, step: int, centre: np.ndarray, size: np.ndarray) -> None:
        """Record a sighting, and update the object's size and course."""
        kept = slice(1 - self.trail_length, None)
        self.steps = np.append(self.steps[kept], step)
        self.centres = np.concatenate([self.centres[kept], [centre]])
        self.sizes = np.concatenate([self.sizes[kept], [size]])
        self.size = np.sort(self.sizes, axis=0)[int(SIZE_QUANTILE * len(self.sizes))]
        is_whole = (np.abs(self.sizes / self.size - 1) < FULL_VIEW_TOLERANCE).all(axis=1)
        if not is_whole[-1]:
            return
        first = np.flatnonzero(is_whole)[-COURSE_SIGHTINGS:][0]
        if self.steps[first] < step:
            self._velocity = (centre - self.centres[first]) / (step - self.steps[first])
        self._start = centre - step * self._velocity

    def on_course(self, step: int) -> np.ndarray:
        """Return where the object's centre is if it has kept the speed that it last had in full view."""
        return self._start + step * self._velocity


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
        self._ids = count(1)

    def follow(self, results: Iterable[Result]) -> Iterator[Result]:
        """Yield each frame's result with ids, as soon as its new objects are confirmed or given up."""
        held: deque[_HeldFrame] = deque()
        for result in results:
            held.append(self._update(result))
            while held and (len(held) > MAX_HELD_FRAMES or not self._awaits_confirmation(held[0])):
                yield _with_ids(held.popleft())
        if self.step + 1 < self.confirmation:  # so short a video can confirm nothing
            for track in self.tracks.values():
                track.id = next(self._ids)
        yield from map(_with_ids, held)

    def _update(self, result: Result) -> _HeldFrame:
        """Pair the next frame's detections with the known objects, and start an object for each of the rest."""
        self.step, self.result = self.step + 1, result
        self.centres = (result.boxes[:, :2] + result.boxes[:, 2:]).astype(float) / 2
        self.sizes = (result.boxes[:, 2:] - result.boxes[:, :2]).clip(min=1)
        self.norfair.update(
            [norfair.Detection(centre[None], data=_Sighting(self.step, row)) for row, centre in enumerate(self.centres)]
        )
        self._forget_duplicates()
        frame, known, self.tracks = _HeldFrame(result, {}, {}), self.tracks, {}
        for estimate in self.norfair.tracked_objects:
            track = known.get(estimate.initializing_id) or _Track(estimate, self.trail_length)
            self.tracks[estimate.initializing_id] = track
            if track.id is None and not estimate.is_initializing:
                track.id = next(self._ids)
            step, row = estimate.last_detection.data
            if step == self.step:
                track.add(step, self.centres[row], self.sizes[row])
                track.label, track.score = result.labels[row], result.scores[row]
                frame.tracks[row], frame.trails[row] = track, track.centres
        return frame

    def _forget_duplicates(self) -> None:
        """Drop the objects without an id whose box in this frame shows an object that has another box."""
        newcomers = {
            estimate.last_detection.data.row: estimate
            for estimate in self.norfair.tracked_objects
            if estimate.last_detection.data.step == self.step and not self._has_id(estimate)
        }
        if rows := list(newcomers):
            for row in np.compress(self._second_opinions(rows) | self._blends(rows), rows):
                self.norfair.tracked_objects.remove(newcomers[row])

    def _has_id(self, estimate: norfair.TrackedObject) -> bool:
        track = self.tracks.get(estimate.initializing_id)
        return track is not None and track.id is not None

    def _awaits_confirmation(self, frame: _HeldFrame) -> bool:
        return any(
            track.id is None and track.estimate.initializing_id in self.tracks for track in frame.tracks.values()
        )

    def get_distances(self, objects: Sequence[norfair.TrackedObject], candidates: Sequence | None) -> np.ndarray:
        """Return the [detections, objects] cost of each pairing, which is `NO_MATCH` where it is implausible."""
        if not objects or not candidates:
            return np.empty((len(candidates or ()), len(objects)))
        rows = [candidate.data.row for candidate in candidates]
        tracks = [self.tracks[estimate.initializing_id] for estimate in objects]
        predicted = np.concatenate([estimate.estimate for estimate in objects])
        track_sizes, sizes = np.array([track.size for track in tracks]), self.sizes[rows, None]
        on_course = np.array([track.on_course(self.step) for track in tracks])
        shifts = self.centres[rows, None] - np.stack([predicted, on_course])[:, None]  # [2, detections, objects, 2]
        offsets = np.linalg.norm(shifts / np.maximum(track_sizes, sizes), axis=3).min(axis=0)
        resizing = np.abs(np.log(sizes / track_sizes)).mean(axis=2)
        is_other_class = self.result.labels[rows, None] != [track.label for track in tracks]

        reach = np.array([self._reach(track, centre) for track, centre in zip(tracks, predicted, strict=True)])
        is_part = self._covered(rows, tracks) > PART_INSIDE
        is_part &= (sizes > PART_SIDE * track_sizes).any(axis=2)
        is_close_for_other_class = is_part | (offsets + resizing < OTHER_CLASS_REACH)
        is_close_for_other_class[self._second_opinions(rows)] = False
        is_plausible = (offsets < reach) & (~is_other_class | is_close_for_other_class)
        costs = offsets + SIZE_COST * resizing + np.where(is_other_class, OTHER_CLASS_COST, 0)
        costs += DOUBT_COST * (1 - self.result.scores[rows, None])  # of two near boxes, an object takes the surer
        return np.where(is_plausible, costs, NO_MATCH)

    def _second_opinions(self, free_rows: list[int]) -> np.ndarray:
        """Return a mask of the free detections that show the same object as a taken or better one of another class."""
        boxes, labels, rows = self.result.boxes, self.result.labels, np.arange(len(self.result))
        comes_first = ~np.isin(rows, free_rows) | (rows < rows[free_rows, None])
        is_same_object = (overlaps(boxes[free_rows], boxes) > SECOND_OPINION_IOU) & (labels[free_rows, None] != labels)
        return (comes_first & is_same_object).any(axis=1)

    def _blends(self, free_rows: list[int]) -> np.ndarray:
        """Return a mask of the free detections that lie across several known objects, which all score higher."""
        known = list(self.tracks.values())
        covered = self._covered(free_rows, known)
        area_ratios = self.sizes[free_rows].prod(axis=1, keepdims=True) / [track.size.prod() for track in known]
        overlaps_well = np.minimum(covered, covered * area_ratios) > BLEND_PART
        is_better = self.result.scores[free_rows, None] < [track.score for track in known]
        sightings = [track.estimate.last_detection.data for track in known]
        own_rows = [row if step == self.step else -1 for step, row in sightings]
        is_across = overlaps_well & is_better & (np.array(free_rows)[:, None] != own_rows)
        return (is_across.sum(axis=1) > 1) & (covered.sum(axis=1, where=is_across) > BLEND_COVER)

    def _covered(self, rows: list[int], tracks: list[_Track]) -> np.ndarray:
        """Return the [detections, objects] fraction of each box that lies where each object is expected."""
        centres = np.reshape([track.on_course(self.step) for track in tracks], (-1, 2))
        halves = np.reshape([track.size for track in tracks], (-1, 2)) / 2
        boxes = self.result.boxes[rows, None]
        shared = np.minimum(boxes[..., 2:], centres + halves) - np.maximum(boxes[..., :2], centres - halves)
        return (shared.clip(min=0) / self.sizes[rows, None]).prod(axis=2)

    def _reach(self, track: _Track, predicted: np.ndarray) -> float:
        """Return how far from its `predicted` centre an object may be found, in multiples of its size."""
        hidden_for = self.step - track.steps[-1] - 1
        if not hidden_for:
            return NEW_REACH if len(track.steps) == 1 else REACH
        (x, y), (width, height) = predicted, self.result.size
        if not (0 <= x <= width and 0 <= y <= height):
            return 0  # it has left the picture, so whatever enters there is another object
        return REACH + (HIDDEN_REACH - REACH) * min(2 * hidden_for / self.memory, 1)


def _with_ids(frame: _HeldFrame) -> Result:
    rows = sorted(row for row, track in frame.tracks.items() if track.id is not None)
    ids = np.array([frame.tracks[row].id for row in rows], np.int64)
    return replace(frame.result[rows], tracks=ids, trails=tuple(frame.trails[row] for row in rows))
