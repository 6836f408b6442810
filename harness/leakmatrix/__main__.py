import atexit
import gc
import sys


def main() -> None:
    # Collecting among the libraries' objects, at import and at exit, would be a fifth of a short run's cost.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    from leakmatrix.cli.app import app
    from leakmatrix.cli.exits import call_command

    sys.exit(call_command(lambda: app(prog_name="leakmatrix", standalone_mode=False)))


if __name__ == "__main__":
    main()
