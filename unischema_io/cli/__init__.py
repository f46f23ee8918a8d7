"""The `unischema-io` command. Each command imports the library when it runs, so that help comes at once."""

import click

from unischema_io import __version__
from unischema_io.cli import changing, looking
from unischema_io.cli.failures import Program


@click.group(
    cls=Program,
    commands=[*changing.COMMANDS, *looking.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
    epilog="Exit codes: 0 done, 1 failed, 2 wrong usage, 3 verify found a fault, 130 interrupted.",
)
@click.version_option(__version__, prog_name="unischema-io")
@click.option("--traceback", is_flag=True, help="Show where an error arose.")
def main(traceback: bool) -> None:
    """Convert, build, inspect and check datasets for training.

    A source is a path, a URL such as s3://bucket/photos, or a quoted glob.
    """
