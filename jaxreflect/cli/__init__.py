"""The `jaxreflect` command. Results go to standard output and progress to standard error."""

import os
import sys
from collections.abc import Sequence

from jaxreflect.cli.arguments import parse
from jaxreflect.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        from jaxreflect.run.console import messages

        with messages():
            arguments.run(arguments)
        sys.stdout.flush()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. A training run resumes from its last checkpoint.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
