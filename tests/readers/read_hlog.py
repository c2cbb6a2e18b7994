"""Prints each tag of an interval log, with the count, p50, p99 and max of its intervals together."""

import sys

from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader


def empty() -> HdrHistogram:
    return HdrHistogram(1, 2**40, 2)


reader = HistogramLogReader(sys.argv[1], empty())
totals: dict[str, HdrHistogram] = {}
while (interval := reader.get_next_interval_histogram()) is not None:
    totals.setdefault(interval.get_tag(), empty()).add(interval)
for tag, total in sorted(totals.items()):
    percentiles = map(total.get_value_at_percentile, [50, 99])
    print(tag, total.get_total_count(), *percentiles, total.get_max_value())
