"""`spantriage validate`."""

from argparse import Namespace

from collector.commands.stderr import print_notices
from collector.config import load_config
from collector.support.lazy_imports import defer_project_imports
from collector.support.terminal import escape_unprintable


def main(arguments: Namespace) -> int:
    with defer_project_imports():
        config = load_config(arguments.config)
    print_notices(config.notices)
    print(escape_unprintable(str(arguments.config)), "is valid")
    return 0
