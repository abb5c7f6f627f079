"""The `planray` command, and `python -m planray`."""

import gc


def main() -> None:
    # Imports make many objects and no garbage. Collecting meanwhile would add a fifth to the time of a short command.
    gc.disable()
    from planray import cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
