"""`storefront demo`."""

import shlex
from argparse import Namespace

import storefront
from storefront.cli.console import Console
from storefront.cli.options import Subparsers, add_command, add_threads_option


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "demo", handle_demo, "generate a street, enrol its brands and recognise them"
    )
    parser.add_argument("-o", "--output", default="storefront-demo", metavar="DIR")
    add_threads_option(parser)


def handle_demo(options: Namespace, console: Console) -> None:
    result = storefront.demo(options.output, threads=options.threads)
    console.print_line(
        f"Enrolled {', '.join(result.enrolled_brands)}. "
        f"The street also has {', '.join(result.unenrolled_brands)}, which is not enrolled."
    )
    console.print_line()
    rows = [
        (detection.brand, f"{detection.score:.3f}", f"{detection.visible:.2f}")
        for detection in result.detections
    ]
    console.print_table([("brand", "score", "visible"), *rows])
    console.print_line()
    console.print_line(f"The annotated image is {result.annotated_path}. The equivalent commands are:")
    logo_directory, db_path, street_path = (
        shlex.quote(str(result.annotated_path.with_name(name)))
        for name in ("logos", "brands.db", "street.jpg")
    )
    console.print_line(f"  build_db {logo_directory} -o {db_path}")
    console.print_line(f"  storefront run {street_path} --db {db_path}")
