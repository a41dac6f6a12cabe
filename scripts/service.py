"""Print `storefront.service` for this user and Python: service.py DB [ARGUMENTS FOR storefront run ...]"""

import getpass
import sys
from pathlib import Path
from string import Template

SNAPSHOTS_LIMIT = "200"  # MB; without a limit, an unattended Pi fills its card


def quote_argument(argument: str) -> str:
    """Quote `argument`, and escape the characters that systemd would expand."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%"), ("$", "$$")):
        argument = argument.replace(special, escaped)
    return f'"{argument}"'


if __name__ == "__main__":
    db, *rest = sys.argv[1:]
    option_names = {argument.partition("=")[0] for argument in rest}
    if "--snapshots" in option_names and not any(name.startswith("--snapshots-") for name in option_names):
        rest += ["--snapshots-limit", SNAPSHOTS_LIMIT]
    arguments = rest or ["picamera", "--max-fps", "15"]
    command = [sys.executable, "-m", "storefront", "run", *arguments, "--db", db]
    unit = Template(Path(__file__).with_name("storefront.service").read_text(encoding="utf-8"))
    print(unit.substitute(user=getpass.getuser(), command=" ".join(map(quote_argument, command))), end="")
