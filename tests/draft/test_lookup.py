from outrider.draft.lookup import Lookup


def test_the_longest_match_wins_over_the_latest():
    assert Lookup().guess([1, 2, 3, 4, 5, 9, 2, 3, 6, 1, 2, 3], 2) == ([4, 5], 3)


def test_of_equal_matches_the_latest_wins():
    assert Lookup().guess([1, 2, 3, 1, 2, 4, 9, 1, 2], 1) == ([4], 2)


def test_a_loop_is_guessed_past_the_end_of_the_text():
    assert Lookup().guess([7, 8, 7, 8], 5)[0] == [7, 8, 7, 8, 7]


def test_it_follows_a_growing_sequence_of_any_ids():
    lookup, tokens = Lookup(), [0xD800, 150_000, 5]
    assert lookup.guess(tokens, 4) == ([], 0)
    assert lookup.guess([*tokens, 0xD800, 150_000], 1) == ([5], 2)
