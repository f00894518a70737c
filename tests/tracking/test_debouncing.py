from hypothesis import given
from hypothesis import strategies as st

from mmrel.tracking.debouncing import Debouncer


@given(history=st.lists(st.booleans(), max_size=40), final=st.booleans(), fps=st.floats(2.5, 120))
def test_a_lasting_change_is_followed_in_time_whatever_came_before(history, final, fps):
    debouncer = Debouncer(rise=0.45, fall=0.45)
    for is_wanted in history + [final] * int(0.45 * fps):
        debouncer.update(["key"] * is_wanted, 1 / fps)
    assert ("key" in debouncer.on) == final
    assert final or not debouncer.levels


@given(gaps=st.lists(st.integers(1, 10), max_size=10), start=st.booleans())
def test_lapses_shorter_than_the_delay_change_nothing(gaps, start):
    debouncer = Debouncer(rise=0.45, fall=0.45)
    debouncer.update(["key"] * start, float("inf"))
    for gap in gaps:
        for is_wanted in [not start] * gap + [start] * gap:
            debouncer.update(["key"] * is_wanted, 0.04)
            assert ("key" in debouncer.on) == start
