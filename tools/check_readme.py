"""Run the examples under a README's heading "Use", in an empty directory, with `storefront` on the path."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image

from storefront.synthetic import pages


def main() -> None:
    section = Path(sys.argv[1]).read_text(encoding="utf-8").split("\n## Use\n")[1].split("\n## ")[0]
    examples = re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL)
    assert {language for language, _ in examples} == {"sh", "python"}
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["storefront", "demo", "-o", "."], cwd=directory, check=True)
        Path(directory, "photos").mkdir()
        Path(directory, "photos/street.jpg").write_bytes(Path(directory, "street.jpg").read_bytes())
        PIL.Image.fromarray(255 - pages.generate_page(np.random.default_rng(0), None)[0]).save(
            Path(directory, "letters.pdf")
        )
        for language, code in examples:
            runnable = "\n".join(line for line in code.splitlines() if "# a webcam" not in line)
            subprocess.run(
                ["bash", "-euc", runnable] if language == "sh" else [sys.executable, "-c", runnable],
                cwd=directory,
                check=True,
            )


if __name__ == "__main__":
    main()
