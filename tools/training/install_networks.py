"""Copy one exported size of each network to `--output`. `--install` chooses the sizes."""

import argparse
from pathlib import Path

from storefront.io.atomic_write import write_bytes_atomically
from tools.training.options import DEFAULT_SIZE, parse_options


def get_export_path(options: argparse.Namespace, network_name: str, size: str) -> Path:
    return options.work / "exports" / size / f"{network_name}.onnx"


def main() -> None:
    options = parse_options(__doc__)
    sizes = dict.fromkeys(options.networks, DEFAULT_SIZE) | dict(options.install)
    export_paths = [get_export_path(options, name, size) for name, size in sizes.items()]
    if missing_paths := [str(path) for path in export_paths if not path.exists()]:
        raise SystemExit(
            f"Nothing was installed, because tools.training.export_networks has not written or has rejected "
            f"{', '.join(missing_paths)}. Choose the exports with --networks and --install."
        )
    options.output.mkdir(parents=True, exist_ok=True)
    for export_path in export_paths:
        for path in filter(Path.exists, (export_path, export_path.with_suffix(".npz"))):
            write_bytes_atomically(options.output / path.name, path.read_bytes())
            print(f"Installed {path} in {options.output}")


if __name__ == "__main__":
    main()
