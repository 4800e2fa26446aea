import pytest

from narw_tf import InputError
from narw_tf.clips.classes import order_classes


@pytest.mark.parametrize(
    "expected",
    [
        ("noise", "upcall"),
        ("Background", "Up-Calls"),
        ("no_whale", "whale"),
        ("not upcall", "NARW"),
        ("0", "1"),
        ("negative", "positive"),
        ("noise", "gunshot"),
        ("zzz", "right_whale"),
        ("noise", "upcall", "gunshot", "humpback"),
    ],
)
def test_classes_are_recognised_by_name(expected):
    assert order_classes(set(expected), None, None) == expected


def test_flags_win_over_names_whatever_their_letter_case():
    assert order_classes(["noise", "upcall"], "NOISE", None) == ("upcall", "noise")
    assert order_classes(["a", "b", "c"], "a", "c") == ("c", "a", "b")


@pytest.mark.parametrize(
    ("names", "positive", "message"),
    [
        (["upcall"], None, "only the class upcall"),
        (["a", "b"], None, "--positive_class"),
        (["a", "b", "upcall"], None, "--background_class"),
        (["noise", "upcall"], "moan", "choose from noise, upcall"),
    ],
)
def test_doubt_is_an_error(names, positive, message):
    with pytest.raises(InputError, match=message):
        order_classes(names, positive, None)
