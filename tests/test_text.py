import pytest

from headstart.text import format_score, printable


def test_control_characters_are_spelled_out_and_other_text_stays():
    assert printable("a\x1b[2Jb\x07\r\x9b\u202ec") == r"a\x1b[2Jb\x07\r\x9b\u202ec"
    assert printable("études\t迷路\n👩‍🔬") == "études\t迷路\n👩‍🔬"
    assert printable("a\nb\t", one_line=True) == r"a\nb\t"


@pytest.mark.parametrize(
    ("score", "error", "text"),
    [(0.96, None, "0.960"), (1e-4, None, "0.000100"), (12345.6, None, "12,346"), (0.46, 0.05, "0.460 +/- 0.050")],
)
def test_a_score_keeps_three_digits_in_any_unit(score, error, text):
    assert format_score(score, error) == text
