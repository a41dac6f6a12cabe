"""`storefront info`."""

from argparse import Namespace

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "info", handle_info, "list a database's brands, crops and settings")
    parser.add_argument("db", metavar="DB")


def handle_info(options: Namespace, console: Console) -> None:
    import msgspec
    import yaml

    summary = storefront.info(options.db)
    console.print_line(f"{options.db}: {len(summary.brands)} brands, preset {summary.preset}")
    console.print_line()
    rows: list[tuple[object, ...]] = [("brand", "crops", "keypoints", "text")]
    for name, brand in summary.brands.items():
        keypoint_count = sum(crop.keypoint_count for crop in brand.crops)
        rows.append((name, len(brand.crops), keypoint_count, " | ".join(brand.spellings)))
        for crop in brand.crops:
            rows.append((f"  {crop.name}", "", crop.keypoint_count, " | ".join(crop.recognized_texts)))
    console.print_table(rows)
    console.print_line()
    if summary.false_alarm_image_count:
        console.print_line(f"False-alarm images: {summary.false_alarm_image_count}")
    if summary.removed:
        console.print_line(f"Removed, and can be restored: {', '.join(summary.removed)}")
    settings = msgspec.json.decode(msgspec.json.encode(summary.settings))
    del settings["search"]
    settings_yaml = yaml.safe_dump(
        {"settings": settings}, sort_keys=False, default_flow_style=None, width=120
    )
    for line in settings_yaml.splitlines():
        console.print_line(line)
