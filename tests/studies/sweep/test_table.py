"""What the terminal says of a sweep."""

COPY = ("relu", "--shape", "x=16777216")


def test_it_says_how_far_each_point_is_from_the_best_and_how_sure(sweep):
    result = sweep(*COPY, "-d", "kunlun-r200", "--vary", "gm.bandwidth=100GB/s,200GB/s")
    slow, quick = (float(row["latency_us"]) for row in result.rows)
    assert f"+{100 * (slow - quick) / quick:.1f}%" in result.out
    assert "Latencies on kunlun-r200 are assumed: 0.5x to 2x." in result.out


def test_a_key_that_no_device_has_names_the_device(sweep):
    result = sweep(*COPY, "-d", "t4", "--vary", "l3.size=4MiB")
    assert (result.status, "On t4:" in result.err) == (2, True)
