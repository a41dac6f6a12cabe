"""The accuracy gate on real images. Each floor is just below docs/benchmarks.md, as CPUs differ."""

import pytest

from tools.benchmarks.suites import BENCHMARKS

FLOORS = {
    "headcam balanced": {"recall_at_98": 0.91, "recall": 0.895, "precision": 0.975},
    "headcam accurate": {"recall_at_98": 0.93},
    "headcam fast": {"recall_at_98": 0.80},
    "headcam with the gallery": {"recall": 0.88, "precision": 0.925},
    "headcam by name": {"recall": 0.845, "precision": 0.975},
    "headcam among other chains": {"recall": 0.81, "precision": 0.915},
    "street balanced": {"recall_at_98": 0.95, "precision": 0.99},
    "street fast": {"recall_at_98": 0.82},
    "signs balanced": {"recall_at_98": 0.975},
    "streetview balanced": {"recall": 0.88, "precision": 0.97},
    "flickr27 balanced": {"recall": 0.79, "precision": 0.95},
    "wild": {"recall_at_98": 0.83, "precision": 0.97},
    "shops chains": {"recall": 0.69, "precision": 0.78},
    "shops unlisted": {"recall": 0.5, "precision": 0.76},
    "apparel": {"map": 0.745},
    "walk": {"recall": 1},
    "ride": {"recall": 0.92, "mapped": 0.89},
    "photos": {"map": 0.70, "precision": 0.92, "recall": 0.605},
    "documents": {"recall_at_98": 0.95},
    "discovery": {"recall": 0.82, "purity": 0.925},
}
ZERO_METRICS = ("false_events", "repeated_events", "extra_points")


@pytest.mark.parametrize("benchmark", FLOORS)
def test_metrics_reach_their_floors(data_directory, benchmark):
    results = BENCHMARKS[benchmark](data_directory)
    assert {name: results[name] for name, floor in FLOORS[benchmark].items() if results[name] < floor} == {}
    assert {name: results[name] for name in ZERO_METRICS if results.get(name)} == {}
