from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmrel.formats.annotations import Scene
from mmrel.formats.timeline import Timeline

TRIPLETS = [(0, 0, 1), (1, 0, 0), (0, 1, 1)]


@given(frames=st.lists(st.tuples(st.integers(1, 9), st.sets(st.sampled_from(TRIPLETS)), st.booleans()), max_size=12))
def test_intervals_hold_exactly_when_their_triplets_do_and_never_touch(frames):
    timeline, seconds, expected = Timeline("clip"), 0, {}
    for step, triplets, is_reversed in frames:
        seconds += step
        ids = [7, 3] if is_reversed else [3, 7]
        scene = Scene.of("", (9, 9), [[0, 0, 1, 1]] * 2, [0, 0], list(triplets))
        timeline.add(replace(scene, track_ids=np.array(ids)), seconds, duration=0.5)
        expected[seconds] = sorted((ids[subject], predicate, ids[target]) for subject, predicate, target in triplets)

    rows = [
        ((one.subject.track_id, one.predicate, one.object.track_id), one.start, one.end) for one in timeline.intervals
    ]
    assert {now: sorted(key for key, start, end in rows if start <= now < end) for now in expected} == expected
    assert all(end in expected or end == seconds + 0.5 for _, _, end in rows)
    assert not {(key, start) for key, start, _ in rows} & {(key, end) for key, _, end in rows}
