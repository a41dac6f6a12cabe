"""Shop locations on a ride, and the time that the map and the report add: maps.py DATA"""

import json
import statistics
import sys
from pathlib import Path

import storefront
from tools.benchmarks import metrics
from tools.benchmarks.harness import TEMP_DIRECTORY, print_row, run_command

REPEATS = 3


def main(data: Path) -> None:
    suite, db, geojson_path = data / "ride", TEMP_DIRECTORY / "db", TEMP_DIRECTORY / "ride.geojson"
    storefront.build_db(data / "street" / "logos", db)
    run_arguments = ["run", "--db", db, suite / "ride.mp4"]
    map_arguments = [
        "--gpx",
        suite / "ride.gpx",
        "--geojson",
        geojson_path,
        "--report",
        TEMP_DIRECTORY / "ride.html",
    ]
    for name, extra_sources in (("once", []), ("twice", [suite / "ride.mp4"])):
        run_command(*run_arguments, *extra_sources, *map_arguments)
        print_row(name, metrics.score_locations(suite, json.loads(geojson_path.read_bytes())["features"]))
    ratios = [
        run_command(*run_arguments, *map_arguments).seconds / run_command(*run_arguments).seconds
        for _ in range(REPEATS)
    ]
    print_row("time added by --geojson and --report", f"{statistics.median(ratios) - 1:.0%}")
    print_row("compare", run_command("compare", geojson_path, geojson_path))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
